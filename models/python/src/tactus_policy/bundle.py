"""Writes the folder that the daemon loads, for a policy of any family."""

import hashlib
import json
import shutil
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import tomli_w
from safetensors.torch import save
from torch import Tensor

from tactus_policy.errors import InputError
from tactus_policy.interface import Interface, Observations

FORMAT = 1
MANIFEST = "policy.toml"
REFERENCE = "reference.safetensors"


@dataclass(frozen=True)
class Reference:
    """An episode as PyTorch computes it, for `tactus verify` to replay."""

    observations: Observations
    features: dict[str, Tensor]  # by name: [steps, ...]
    plan_steps: Tensor  # i64 [plans], ascending
    noise: Tensor  # [plans, horizon, actions]
    actions: Tensor  # [plans, horizon, actions], in joint units

    def write(self, folder: Path, interface: Interface) -> None:
        seen = self.observations
        images = zip(interface.cameras, seen.images.unbind(1), strict=True)
        tensors = {
            "state": seen.state,
            "plan_step": self.plan_steps,
            "noise": self.noise,
            "actions": self.actions,
            **{f"image.{camera.name}": frames for camera, frames in images},
            **{f"source.{name}": frame for name, frame in seen.sources.items()},
            **{f"feature.{name}": rows for name, rows in self.features.items()},
        }
        content = save(
            {name: tensor.contiguous() for name, tensor in tensors.items()},
            {"trained": json.dumps(_trained_with(interface))},
        )
        (folder / REFERENCE).write_bytes(content)


def write_manifest(
    folder: Path,
    *,
    name: str,
    interface: Interface,
    horizon: int,
    execute: int,
    graphs: dict[str, str],
    memory: list[dict[str, str]],
    sampler: dict[str, Any],
) -> None:
    """Describes the graphs and the reference, which must be in `folder` already."""
    manifest = {
        "format": FORMAT,
        "name": name,
        "reference": REFERENCE,
        "timing": {
            "rate_hz": interface.rate_hz,
            "horizon": horizon,
            "execute": execute,
            "max_steps": interface.max_steps,
        },
        "state": asdict(interface.state),
        "action": {"kind": "absolute", **asdict(interface.action)},
        "cameras": [asdict(camera) for camera in interface.cameras],
        "graphs": graphs,
        "memory": memory,
        "sampler": sampler,
        "files": {
            file: _sha256(folder / file) for file in [*graphs.values(), REFERENCE]
        },
    }
    (folder / MANIFEST).write_text(tomli_w.dumps(manifest), encoding="utf-8")


@contextmanager
def replacing(destination: Path) -> Iterator[Path]:
    """Yields an empty folder whose files replace `destination`'s if all goes well."""
    _bundle_files(destination)
    destination = destination.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory(prefix=".", dir=destination.parent) as staging:
        yield Path(staging)
        for file in _bundle_files(destination):
            file.unlink()
        destination.mkdir(exist_ok=True)
        for file in Path(staging).iterdir():
            shutil.move(file, destination)


def _trained_with(interface: Interface) -> dict[str, Any]:
    """Manifest fields that a replay cannot check, so the daemon compares them."""
    return {
        "timing.rate_hz": interface.rate_hz,
        "state.names": interface.state.names,
        "state.units": interface.state.units,
        "action.names": interface.action.names,
        "action.units": interface.action.units,
        "cameras": [asdict(camera) for camera in interface.cameras],
    }


def _bundle_files(folder: Path) -> list[Path]:
    """The files of the bundle at `folder`. Refuses a place that holds anything else."""
    if not folder.exists():
        return []
    if not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a new or empty folder.")

    try:
        manifest = tomllib.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        own = {MANIFEST, *manifest["files"]}
    except (OSError, ValueError, KeyError, TypeError):
        own = set()

    files = sorted(folder.iterdir())
    for file in files:
        if file.name not in own or file.is_dir():
            raise InputError(
                f"{folder} holds {file.name}, which is not part of a bundle. "
                "Give --out a new or empty folder."
            )
    return files


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
