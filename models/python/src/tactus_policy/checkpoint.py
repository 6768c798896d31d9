"""A checkpoint: one safetensors file with all that export needs."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from tactus_policy.errors import InputError
from tactus_policy.interface import Interface, Observations
from tactus_policy.recat.config import Config
from tactus_policy.recat.model import ReCAT

FORMAT = 1
METADATA_KEY = "tactus"


@dataclass(frozen=True)
class Checkpoint:
    model: ReCAT
    # The inputs of the bundle's reference episode.
    sample: Observations

    def save(self, path: Path) -> None:
        check_destination(path)
        tensors = {
            "sample.images": self.sample.images,
            "sample.state": self.sample.state,
            **{f"source.{k}": v for k, v in self.sample.sources.items()},
            **{f"model.{k}": v for k, v in self.model.state_dict().items()},
        }
        description = {
            "format": FORMAT,
            "config": asdict(self.model.config),
            "interface": asdict(self.model.interface),
        }
        content = save(
            {name: tensor.contiguous() for name, tensor in tensors.items()},
            {METADATA_KEY: json.dumps(description)},
        )

        # A failed write must not cost the checkpoint that was there.
        partial = path.with_name(f".{path.name}.partial")
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    @classmethod
    def load(cls, path: Path) -> Self:
        text = _description(path)
        if text is None:
            raise InputError(
                f"{path} is not a checkpoint. "
                "Give the file that `tactus-policy train` or `tactus-policy init` wrote."
            )
        description = json.loads(text)
        if description["format"] != FORMAT:
            raise InputError(
                f"{path} has format {description['format']}, and this version reads "
                f"format {FORMAT}. Use the tactus-policy that wrote it."
            )

        tensors = load_file(path)
        model = ReCAT(
            Config.from_dict(description["config"]),
            Interface.from_dict(description["interface"]),
        )
        try:
            model.load_state_dict(_under("model.", tensors))
        except RuntimeError as error:
            raise InputError(
                f"the weights in {path} do not fit its model: {error}\n"
                "Use the backbone and the tactus-policy that it was trained with."
            ) from error
        sample = Observations(
            tensors["sample.images"],
            tensors["sample.state"],
            _under("source.", tensors),
        )
        return cls(model.eval().requires_grad_(False), sample)


def check_destination(path: Path) -> None:
    """Makes the parent folder. Refuses to replace anything but a checkpoint."""
    if path.exists() and _description(path) is None:
        raise InputError(
            f"{path} exists and is not a checkpoint. Give --out a new file name."
        )
    path.parent.mkdir(parents=True, exist_ok=True)


def _description(path: Path) -> str | None:
    try:
        with safe_open(path, "pt") as file:
            metadata: dict[str, str] = file.metadata() or {}
    except (OSError, SafetensorError):
        return None
    return metadata.get(METADATA_KEY)


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }
