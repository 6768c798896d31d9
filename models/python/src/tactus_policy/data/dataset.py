"""The usable episodes of some sources, with their numbers kept on disk."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from tactus_policy.data.episodes import Episode, Rig, Source, Unusable
from tactus_policy.data.spool import Rows, Spool
from tactus_policy.errors import InputError


@dataclass(frozen=True, slots=True)
class Entry:
    """An `Episode` whose size in memory does not depend on its length."""

    name: str
    state: Rows
    actions: Rows
    frames: Callable[[], Iterable[np.ndarray]]
    instruction: str | None
    first_action: int
    decisions: tuple[int, ...]
    scene: dict[str, Any]
    progress: Rows | None = None


@dataclass(frozen=True)
class Dataset:
    rig: Rig
    episodes: list[Entry]
    left_out: Counter[str]  # by reason
    # Of all but the names and pictures, so that it holds wherever the data is moved
    # and whichever video decoder reads it.
    digest: str


def gather(
    sources: Sequence[Source],
    scratch: Path,
    instruction: str | None = None,
    quiet: bool = False,
) -> Dataset:
    """Reads every episode once. `instruction` is for those that have none."""
    spool, digest = Spool(scratch), hashlib.sha256()
    left_out: Counter[str] = Counter()
    entries, first = [], None
    for episode in _usable(sources, left_out, quiet):
        first = first or episode
        _check_rig(episode, first)
        entry = Entry(
            episode.name,
            spool.keep(episode.state),
            spool.keep(episode.actions),
            episode.frames,
            episode.instruction or instruction,
            episode.first_action,
            episode.decisions,
            episode.scene,
            None if episode.progress is None else spool.keep(episode.progress),
        )
        entries.append(entry)

        marks = [entry.instruction, entry.first_action, entry.decisions, entry.scene]
        digest.update(json.dumps(marks, sort_keys=True).encode())
        for values in (episode.state, episode.actions, episode.progress):
            if values is not None:
                digest.update(values.numpy().tobytes())

    if first is None:
        remedies = " ".join(dict.fromkeys(source.remedy for source in sources))
        raise InputError(f"no episode can be used ({describe(left_out)}). {remedies}")
    return Dataset(first.rig, entries, left_out, digest.hexdigest()[:16])


def describe(left_out: Counter[str]) -> str:
    reasons = [f"{count} {reason}" for reason, count in sorted(left_out.items())]
    return ", ".join(reasons) or "there are none"


def describe_rig(rig: Rig, sources: Sequence[Source]) -> list[str]:
    """Lines in which a user can spot a wrong name, unit or camera."""
    lines = [f"rate: {rig.rate_hz:g} Hz"]
    tables = {"state": rig.state, "action": rig.action}
    for title, joints in (
        {"joints": rig.state} if rig.state == rig.action else tables
    ).items():
        pairs = zip(joints.names, joints.units, strict=True)
        lines.append(
            f"{title}: {', '.join(f'{name} ({unit})' for name, unit in pairs)}"
        )

    for camera in rig.cameras:
        source, size = ("x".join(map(str, s)) for s in (camera.source, camera.size))
        crop = ",".join(map(str, camera.crop))
        lines.append(f"camera {camera.name}: {source}, crop {crop}, resized to {size}")
    if unused := dict.fromkeys(name for s in sources for name in s.unused_cameras):
        lines.append(f"cameras left out: {', '.join(unused)}")
    return lines


def _usable(
    sources: Sequence[Source], left_out: Counter[str], quiet: bool
) -> Iterator[Episode]:
    places = [(source, index) for source in sources for index in range(len(source))]
    for source, index in tqdm(places, "reading", unit="episode", disable=quiet or None):
        try:
            episode = source.episode(index)
            if not len(episode.actions):
                raise Unusable("without actions")
            if not (
                episode.state.isfinite().all() and episode.actions.isfinite().all()
            ):
                raise Unusable("with joint values that are not finite")
        except Unusable as reason:
            left_out[str(reason)] += 1
        else:
            yield episode


def _check_rig(episode: Episode, first: Episode) -> None:
    if len({camera.size for camera in episode.rig.cameras}) != 1:
        raise InputError(
            f"{episode.name} has no cameras, or cameras of different sizes, but "
            "training puts them in one batch. Record every camera at the same size."
        )
    for field, expected in vars(first.rig).items():
        found = getattr(episode.rig, field)
        if found != expected:
            raise InputError(
                f"{episode.name} has {field} {found}, but {first.name} has {expected}. "
                "Train on the episodes of one rig at a time."
            )
