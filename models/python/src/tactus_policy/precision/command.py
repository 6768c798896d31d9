"""The part of `export` that converts a bundle, on the episodes in the folders `--data`."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tactus_policy.data.episodes import Episode, Unusable
from tactus_policy.data.layout import Layout
from tactus_policy.data.recordings import Recordings, read_episode
from tactus_policy.data.sources import is_lerobot, open_lerobot
from tactus_policy.export.example import Example
from tactus_policy.export.limits import listed, require
from tactus_policy.export.stored import Stored
from tactus_policy.interface import Interface
from tactus_policy.precision.convert import convert_bundle


def convert(source: Path, name: str | None, options: Namespace) -> dict[str, Any]:
    stored = Stored.open(source)
    episodes = [
        partial(_example, episode, stored.interface, stored.instruction)
        for episode in read_episodes(stored.interface, options)
    ]
    table = convert_bundle(
        source,
        options.out,
        precision=options.precision,
        episodes=episodes,
        backends=options.backend,
        bound_rad=options.bound_rad,
        bound_m=options.bound_m,
        name=name,
    )

    report = {"name": name or stored.manifest["name"], "precision": options.precision}
    if table:
        joints = stored.interface.action.names
        report |= {key: table[key] for key in ("backends", "episodes", "plans")}
        report["error"] = {
            j: float(f"{e:.2g}") for j, e in zip(joints, table["error"], strict=True)
        }
    return report


def read_episodes(interface: Interface, options: Namespace) -> list[Episode]:
    """Up to --episodes of them, spread evenly over the data."""
    readers = [
        reader
        for folder in options.data
        for reader in _readers(folder, interface, options)
    ]
    # The others stand in for any that cannot be used.
    even = np.linspace(0, len(readers) - 1, min(len(readers), options.episodes))
    spread = dict.fromkeys([*even.round().astype(int).tolist(), *range(len(readers))])

    episodes: list[Episode] = []
    for index in spread:
        try:
            episodes.append(_checked(readers[index](), interface))
        except Unusable:
            continue
        if len(episodes) == options.episodes:
            break
    require(
        len(episodes) >= 2 or not options.data,
        "the test needs at least 2 episodes that are complete and successful. Give more "
        "with --data and --episodes.",
    )
    return episodes


def _readers(
    folder: Path, interface: Interface, options: Namespace
) -> list[Callable[[], Episode]]:
    if not is_lerobot(folder):
        return [partial(read_episode, path) for path in Recordings(folder).paths]
    layout = Layout.from_options(options, "absolute", ())
    dataset = open_lerobot(folder, layout, interface.cameras[0].size)
    return [partial(dataset.episode, index) for index in range(len(dataset))]


def _checked(episode: Episode, interface: Interface) -> Episode:
    rig = episode.rig

    def cameras(of: Any) -> list[str]:
        return [f"{c.name} at {c.size[0]}x{c.size[1]}" for c in of.cameras]

    def views(of: Any) -> list[str]:
        """The part of the picture, which is the same at any resolution."""
        return [
            f"{c.name} cropped to {', '.join(f'{a / b:.0%}' for a, b in zip(c.crop, c.source * 2, strict=True))}"
            for c in of.cameras
        ]

    def joints(of: Any) -> list[str]:
        return [
            f"{n} in {u}" for n, u in zip(of.state.names, of.state.units, strict=True)
        ]

    for describe in (cameras, views, joints, lambda of: [f"{of.rate_hz:g} Hz"]):
        missing = [each for each in describe(interface) if each not in describe(rig)]
        require(
            not missing,
            f"the policy needs {listed(missing)}, but {episode.name} has "
            f"{listed(describe(rig))}. Give --data episodes like those it was trained on.",
        )
    return episode


def _example(
    episode: Episode, interface: Interface, instruction: str | None
) -> Example:
    rig, frames = episode.rig, np.stack(list(episode.frames()))
    views = {camera.name: frames[:, index] for index, camera in enumerate(rig.cameras)}
    columns = [rig.state.names.index(name) for name in interface.state.names]
    return Example(
        {camera.name: views[camera.name] for camera in interface.cameras},
        episode.state[:, columns],
        episode.instruction or instruction,
    )
