"""Writes the folder that the daemon loads, for a policy of any family."""

import hashlib
import json
import shutil
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomli_w
from safetensors.torch import save
from torch import Tensor

from tactus_policy.errors import InputError

FORMAT = 1
MANIFEST = "policy.toml"
REFERENCE = "reference.safetensors"
TRAINED_WITH = {
    "timing": ("rate_hz", "stride", "measures_time"),
    "state": ("names", "units"),
    "action": ("names", "units", "kind", "absolute"),
}


def weights_file(graph_file: str) -> str:
    """The name of a graph's external weights."""
    return f"{Path(graph_file).stem}.weights"


def finish(
    folder: Path,
    manifest: dict[str, Any],
    reference: dict[str, Tensor],
    instruction: str | None,
) -> None:
    """Writes the reference and the manifest. All other files must be in `folder`."""
    metadata = {"trained": json.dumps(_trained_with(manifest))}
    if instruction is not None:
        metadata["instruction"] = instruction
    tensors = {name: tensor.contiguous() for name, tensor in reference.items()}
    (folder / REFERENCE).write_bytes(save(tensors, metadata))
    write_manifest(folder, {"format": FORMAT, "reference": REFERENCE, **manifest})


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    """Adds what it says of the other files, which must all be in `folder`."""
    files = {file.name: _sha256(file) for file in sorted(folder.iterdir())}
    weights = {
        file: [weights_file(file)]
        for file in files
        if file.endswith(".onnx") and weights_file(file) in files
    }
    whole = manifest | ({"weights": weights} if weights else {})
    whole |= {"files": files}
    (folder / MANIFEST).write_text(tomli_w.dumps(whole), encoding="utf-8")


def check_files(folder: Path, hashes: dict[str, str]) -> None:
    """Refuses a bundle whose files are not those that its manifest names."""
    for name, expected in hashes.items():
        if Path(name).name != name:
            raise InputError(
                f"{folder} names {name}, which is not in that folder itself."
            )
        if _sha256(folder / name) != expected.lower():
            raise InputError(
                f"{folder / name} was altered or cut short: its SHA-256 is not the one "
                f"in {MANIFEST}. Copy or export the bundle again."
            )


@contextmanager
def scratch_beside(destination: Path) -> Iterator[Path]:
    """A temporary folder on the disk of a place that can take a bundle."""
    _check_replaceable(destination)
    destination = destination.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)

    prefix = f".{destination.name}."
    with tempfile.TemporaryDirectory(prefix=prefix, dir=destination.parent) as scratch:
        yield Path(scratch)


@contextmanager
def replacing(destination: Path) -> Iterator[Path]:
    """Yields an empty folder, which takes `destination`'s place if all goes well."""
    with scratch_beside(destination) as staging:
        destination = destination.resolve()
        new, old = staging / "new", staging / "old"
        new.mkdir()
        yield new

        _check_replaceable(destination)
        try:
            if destination.exists():
                shutil.copymode(destination, new)
                destination.rename(old)
            new.rename(destination)
        finally:
            if old.exists() and new.exists():
                old.rename(destination)


def _trained_with(manifest: dict[str, Any]) -> dict[str, Any]:
    """Manifest fields that a replay cannot check, so the daemon compares them."""
    fields = {
        f"{table}.{key}": manifest[table][key]
        for table, keys in TRAINED_WITH.items()
        for key in keys
        if key in manifest[table]
    }
    if fields["action.kind"] == "absolute":
        del fields["action.kind"]
    return fields | {"cameras": manifest["cameras"]}


def _check_replaceable(folder: Path) -> None:
    """Refuses a place that holds anything but a bundle, or that must stay where it is."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a new or empty folder.")

    try:
        manifest = tomllib.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        own = {MANIFEST, *manifest["files"]}
    except (OSError, ValueError, KeyError, TypeError):
        own = set()

    for file in sorted(folder.iterdir()):
        if file.name not in own or file.is_dir():
            raise InputError(
                f"{folder} holds {file.name}, which is not part of a bundle. "
                "Give a new or empty folder."
            )

    if folder.resolve() == Path.cwd() or folder.resolve().is_mount():
        raise InputError(
            f"{folder.resolve()} is the working directory or a mount point, and a "
            "bundle replaces its whole folder. Give another, such as a new one inside."
        )


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
