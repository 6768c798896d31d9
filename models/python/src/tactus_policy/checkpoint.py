"""A checkpoint: one safetensors file with all that export needs."""

import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from tactus_policy import families, settings
from tactus_policy.errors import InputError
from tactus_policy.interface import Interface, Observations

FORMAT = 1
METADATA_KEY = "tactus"


@dataclass(frozen=True)
class Checkpoint:
    model: Any  # of the family `policy`
    # The inputs of the bundle's reference episode, one for each step of memory.
    sample: Observations
    policy: str = "recat"

    def save(
        self,
        path: Path,
        notes: Mapping[str, Any] | None = None,
        extra: Mapping[str, Tensor] | None = None,
        without_pretrained: str | None = None,
    ) -> None:
        """`notes` join the description, and `extra` the tensors.

        With the `pretrained_digest` as `without_pretrained`, those weights stay out.
        """
        weights = self.model.state_dict()
        if without_pretrained:
            left_out = _pretrained(self.model)
            weights = {k: v for k, v in weights.items() if k not in left_out}
        tensors = {
            "sample.images": self.sample.images,
            "sample.state": self.sample.state,
            **{f"source.{k}": v for k, v in self.sample.sources.items()},
            **{f"model.{k}": v for k, v in weights.items()},
            **(extra or {}),
        }
        description = {
            "format": FORMAT,
            "policy": self.policy,
            "config": asdict(self.model.config),
            "interface": asdict(self.model.interface),
            "instruction": self.sample.instruction,
            "pretrained": without_pretrained,
            "traits": _traits(self.model),
            **(notes or {}),
        }
        _write(path, _apart(tensors), {METADATA_KEY: json.dumps(description)})

    @classmethod
    def load(cls, path: Path, changes: dict[str, str] | None = None) -> Self:
        """`changes` are to the settings that the family calls adjustable."""
        description = describe(path)
        if description is None:
            fault = "is not a checkpoint" if path.exists() else "does not exist"
            raise InputError(
                f"{path} {fault}. "
                "Give the file that `tactus-policy train` or `tactus-policy init` wrote."
            )
        policy = description.get("policy", "recat")
        family = families.find(policy)
        for key in (changes or {}).keys() - set(family.adjustable):
            raise InputError(
                f"{key} is not a setting that can change after training. "
                f"Give --set one of {', '.join(family.adjustable)}."
            )

        config = family.read_config(description["config"])
        model = family.model(
            settings.change(config, changes or {}),
            Interface.from_dict(description["interface"]),
        )
        tensors = load_file(path)
        load_weights(model, path, description, tensors)
        sample = Observations(
            tensors["sample.images"],
            tensors["sample.state"],
            under("source.", tensors),
            description.get("instruction"),
        )
        return cls(model.eval().requires_grad_(False), sample, policy)


def describe(path: Path) -> dict[str, Any] | None:
    """A checkpoint's description, or None for anything else."""
    try:
        with safe_open(path, "pt") as file:
            metadata: dict[str, str] = file.metadata() or {}
        description: dict[str, Any] = json.loads(metadata[METADATA_KEY])
        found = description["format"]
    except (OSError, SafetensorError, KeyError, ValueError, TypeError):
        return None
    if found != FORMAT:
        raise InputError(
            f"{path} has format {found}, and this version reads "
            f"format {FORMAT}. Use the tactus-policy that wrote it."
        )
    return description


def occupant(path: Path) -> dict[str, Any] | None:
    """The description of the checkpoint at a destination. Refuses any other file."""
    description = describe(path)
    if description is None and path.exists():
        raise InputError(
            f"{path} exists and is not a checkpoint. Give --out a new file name."
        )
    return description


def load_weights(
    model: nn.Module,
    path: Path,
    description: dict[str, Any],
    tensors: dict[str, Tensor],
) -> None:
    """Fills a model that is newly built."""
    found = _traits(model)
    for name, trained in description.get("traits", {}).items():
        if found.get(name) != trained:
            raise InputError(
                f"{path} was trained with {trained} as {name}, which is now "
                f"{found.get(name)}. Use the backbone and language model of its training."
            )

    weights = under("model.", tensors)
    if expected := description.get("pretrained"):
        if pretrained_digest(model) != expected:
            raise InputError(
                f"the pretrained weights are not those that {path} was trained with. "
                "Put the earlier backbone and language model back."
            )
        weights |= _pretrained(model)
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            f"the weights in {path} do not fit its model: {error}\n"
            "Use the backbone and the tactus-policy that it was trained with."
        ) from error


def pretrained_digest(model: nn.Module) -> str:
    digest = hashlib.sha256()
    for _, weight in sorted(_pretrained(model).items()):
        digest.update(weight.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }


def _pretrained(model: nn.Module) -> dict[str, Tensor]:
    return {
        name: weight
        for name, weight in model.state_dict(keep_vars=True).items()
        if isinstance(weight, nn.Parameter) and not weight.requires_grad
    }


def _traits(model: nn.Module) -> dict[str, Any]:
    """What pretrained parts read by name and no weight holds. Checkpoints store the keys."""
    parts = (getattr(module, "traits", {}) for module in model.modules())
    return {name: value for traits in parts for name, value in traits.items()}


def _apart(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Copies only those that share memory, as tied weights do; safetensors needs it."""
    seen, apart = set(), {}
    for name, tensor in tensors.items():
        held = tensor.detach().cpu().contiguous()
        storage = held.untyped_storage()
        whole = storage.data_ptr() not in seen and storage.nbytes() == held.nbytes
        seen.add(storage.data_ptr())
        apart[name] = held if whole else held.clone()
    return apart


def _write(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    # Neither a failed write nor a power cut may cost the checkpoint that was there.
    # safetensors writes under a random name, so a folder holds what a kill leaves.
    folder = path.with_name(f".{path.name}.writing")
    folder.mkdir(exist_ok=True)
    partial = folder / path.name
    try:
        save_file(tensors, partial, metadata)
        # It ignores the umask, which the folder shows.
        partial.chmod(folder.stat().st_mode & 0o666)
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except SafetensorError as error:
        raise OSError(f"cannot write {path} ({error})") from error
    finally:
        shutil.rmtree(folder)
