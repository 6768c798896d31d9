"""What `--out` holds: a finished run, one to resume, or something to keep."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tactus_policy import checkpoint
from tactus_policy.errors import InputError

WAYS_OUT = "Give --out a new file name, or replace it with --overwrite."


@dataclass(frozen=True)
class Destination:
    out: Path
    overwrite: bool

    @property
    def resume(self) -> Path:
        return self.out.parent / f"{self.out.stem}.resume{self.out.suffix}"

    def finished(self, settings: dict[str, Any]) -> dict[str, Any] | None:
        """The record of this very run, if it is done and not to be done again."""
        return None if self.overwrite else self._same_run(self.out, settings)

    def unfinished(self, settings: dict[str, Any]) -> dict[str, Any] | None:
        """Even with --overwrite, so that the same command never loses its progress."""
        return self._same_run(self.resume, settings)

    def check(self, settings: dict[str, Any]) -> None:
        """Refuses what would be lost. It takes any part of a run's settings."""
        self._same_run(self.out, settings)
        self._same_run(self.resume, settings)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps a second run out. The system releases the lock however this one ends."""
        lock = self.out.with_name(f".{self.out.name}.lock")
        with lock.open("w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise InputError(
                    f"another run is training {self.out}. "
                    "Wait for it, or give --out a new file name."
                ) from error
            try:
                yield
            finally:
                lock.unlink(missing_ok=True)

    def _same_run(self, path: Path, settings: dict[str, Any]) -> dict[str, Any] | None:
        description = checkpoint.occupant(path)
        if description is None:
            return None

        run: dict[str, Any] | None = description.get("run")
        changes = _changes(run["settings"], settings) if run else []
        if run and not changes:
            return run
        if self.overwrite:
            return None
        if not run:
            raise InputError(f"{path} is a checkpoint of another run. {WAYS_OUT}")
        raise InputError(
            f"{path} is from another run, at step {run['step']}: {'; '.join(changes)}. "
            f"Repeat that run's command to go on with it. {WAYS_OUT}"
        )


def _changes(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    changes = [
        f"{key} was {json.dumps(before.get(key))} and is now {json.dumps(value)}"
        for key, value in now.items()
        if json.dumps(before.get(key)) != json.dumps(value)
    ]
    # With another policy, all else differs too.
    return changes[:1] if before["policy"] != now["policy"] else changes
