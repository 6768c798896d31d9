"""Finds a checkpoint's `pretrained_model` folder, and refuses what cannot be imported."""

import json
import re
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download

from tactus_policy.errors import InputError

POLICIES = ("act", "diffusion")

# For each pipeline's file: the step that it must have once, and those it may have.
PIPELINES = {
    "policy_preprocessor.json": (
        "normalizer_processor",
        {"rename_observations_processor", "to_batch_processor", "device_processor"},
    ),
    "policy_postprocessor.json": ("unnormalizer_processor", {"device_processor"}),
}

# What LeRobot calls the folders of a run.
RUN_FOLDER = re.compile(r"outputs|checkpoints|last|\d+|pretrained_model(_ema)?")

OWN_POLICY = "docs/own-policy.md shows how to export any policy from PyTorch."


def find(checkpoint: str) -> Path:
    """From that folder itself, a checkpoint's or a run's folder, or a hub name."""
    path = Path(checkpoint)
    if _is_hub_name(checkpoint):
        return _download(checkpoint)
    if not path.exists():
        raise InputError(
            f"there is no folder {path.absolute()}. Check the path and the working "
            "directory, or give a hub name such as OWNER/NAME."
        )
    if (path / "config.json").is_file():
        return path

    if (path / "checkpoints").is_dir():
        path /= "checkpoints"
    steps = [step for step in path.glob("*") if step.name.isdecimal()]
    if (path / "last").is_dir():
        path /= "last"
    elif steps:
        path = max(steps, key=lambda step: int(step.name))

    plain, averaged = path / "pretrained_model", path / "pretrained_model_ema"
    if not (plain / "config.json").is_file():
        raise InputError(
            f"{checkpoint} holds no LeRobot policy. Give a pretrained_model folder, "
            "the checkpoint or run above it, or a hub name such as OWNER/NAME."
        )
    if averaged.is_dir():
        raise InputError(
            f"{path} holds two policies. Give {averaged} for the averaged weights, "
            f"which LeRobot evaluates, or {plain} for the latest."
        )
    return plain


def check(folder: Path) -> None:
    """Reads the JSON alone, so that LeRobot never builds a step that we do not know."""
    config = _read(folder / "config.json")
    if config.get("type") not in POLICIES:
        raise InputError(
            f"{folder} holds a policy of type {config.get('type')}, and only "
            f"{' and '.join(POLICIES)} are imported. {OWN_POLICY}"
        )
    if config.get("use_peft") or (folder / "adapter_config.json").exists():
        raise InputError(
            f"{folder} holds a PEFT adapter. Merge it into its base policy, save that "
            "with save_pretrained, and import the result."
        )

    for name, (needed, optional) in PIPELINES.items():
        if not (folder / name).is_file():
            raise InputError(
                f"{folder} has no {name}. If it is an old checkpoint, with its "
                "statistics among the weights, convert it with `python -m "
                "lerobot.processor.migrate_policy_normalization`."
            )
        _check_steps(folder / name, needed, optional)


def _check_steps(path: Path, needed: str, optional: set[str]) -> None:
    found = []
    for step in _read(path).get("steps", ()):
        found.append(name := step.get("registry_name") or step.get("class"))
        if name != needed and name not in optional:
            raise InputError(
                f"{path} has the step {name}, which a bundle cannot do. {OWN_POLICY}"
            )
        precision = step.get("config", {}).get("float_dtype")
        if precision not in (None, "float", "float32"):
            raise InputError(
                f"{path} rounds its values to {precision}, and a bundle computes in "
                "float32. Set its float_dtype to null."
            )
    if found.count(needed) != 1:
        raise InputError(
            f"{path} has {found.count(needed)} steps named {needed}, and needs one. "
            "Save the policy's processors again."
        )


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is missing or damaged ({error}). Copy the checkpoint again."
        ) from error


def _is_hub_name(text: str) -> bool:
    """A slip in a local path must not fetch a stranger's policy."""
    path = Path(text)
    return (
        re.fullmatch(r"\w[\w.-]*/[\w.-]+", text) is not None
        and not path.parent.exists()
        and not any(map(RUN_FOLDER.fullmatch, path.parts))
    )


def _download(name: str) -> Path:
    try:
        # Some repositories also hold every earlier checkpoint, in folders.
        wanted = ["*.json", "*.safetensors"]
        return Path(
            snapshot_download(name, allow_patterns=wanted, ignore_patterns="*/*")
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"there is no folder {Path(name).absolute()}, and the hub did not give a "
            f"model named {name} ({type(error).__name__}). Check the working directory "
            "or the name; a private model needs `hf auth login`."
        ) from error
