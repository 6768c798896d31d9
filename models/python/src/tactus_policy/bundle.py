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

    files = {file.name: _sha256(file) for file in sorted(folder.iterdir())}
    weights = {
        file: [weights_file(file)]
        for file in files
        if file.endswith(".onnx") and weights_file(file) in files
    }
    whole = {"format": FORMAT, "reference": REFERENCE, **manifest}
    whole |= {"weights": weights} if weights else {}
    whole |= {"files": files}
    (folder / MANIFEST).write_text(tomli_w.dumps(whole), encoding="utf-8")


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


def _bundle_files(folder: Path) -> list[Path]:
    """The files of the bundle at `folder`. Refuses a place that holds anything else."""
    if not folder.exists():
        return []
    if not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a new or empty folder.")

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
                "Give a new or empty folder."
            )
    return files


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
