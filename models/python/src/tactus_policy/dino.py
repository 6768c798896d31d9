"""Loads a DINOv2: a model of its own, or the one inside a larger checkpoint."""

import json
import math
import re
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from transformers import Dinov2Config, Dinov2Model, PreTrainedConfig
from transformers.utils import cached_file

from tactus_policy.errors import InputError
from tactus_policy.pretrained import check_folder, load_frozen

PARTS = ("embeddings.", "encoder.", "layernorm.")
# Plain vision transformers have no such tensor.
LAYER_SCALE = re.compile(r"(.*)encoder\.layer\.\d+\.layer_scale1\.lambda1")
PATCHES = "embeddings.patch_embeddings.projection.weight"
POSITIONS = "embeddings.position_embeddings"
# Shapes do not show the number of heads, but every released size has heads this wide.
HEAD_WIDTH = 64


def load_dino(name: str) -> Any:
    """A frozen `Dinov2Model` from a hub name or folder."""
    try:
        check_folder(name)
        described, _ = PreTrainedConfig.get_config_dict(name)
        if described.get("model_type") == "dinov2":
            return load_frozen(Dinov2Model, name, PARTS)

        tensors = _dino_tensors(name, described.get("model_type", "unknown"))
        config = _config(tensors, _nested_description(described))
        return load_frozen(Dinov2Model, None, PARTS, config=config, state_dict=tensors)
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(
            f"cannot load the backbone {name}: {error}\n"
            "Give `conv`, or the hub name or folder of a DINOv2 model."
        ) from error


def _dino_tensors(name: str, model_type: str) -> dict[str, Tensor]:
    """The tensors under the one prefix that holds a DINOv2, without that prefix."""
    tensors = {
        key: tensor
        for file in _weight_files(name)
        for key, tensor in load_file(file).items()
    }
    prefixes = {found[1] for key in tensors if (found := LAYER_SCALE.fullmatch(key))}
    if not prefixes:
        raise ValueError(
            f"its model type is {model_type}, and no safetensors file of it holds a "
            "DINOv2"
        )
    if len(prefixes) > 1:
        raise ValueError(f"it holds several, under {' and '.join(sorted(prefixes))}")

    (prefix,) = prefixes
    wanted = tuple(prefix + part for part in PARTS)
    return {
        k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(wanted)
    }


def _weight_files(name: str) -> list[str]:
    optional = {"_raise_exceptions_for_missing_entries": False}
    if whole := cached_file(name, "model.safetensors", **optional):
        return [whole]
    if index := cached_file(name, "model.safetensors.index.json", **optional):
        shards = json.loads(Path(index).read_text())["weight_map"].values()
        return [cached_file(name, shard) for shard in sorted(set(shards))]
    return []


def _nested_description(described: dict[str, Any]) -> dict[str, Any]:
    """The DINOv2's own part of a larger config, or nothing."""
    if described.get("model_type") == "dinov2":
        return described
    parts = (part for part in described.values() if isinstance(part, dict))
    return next(filter(None, map(_nested_description, parts)), {})


def _config(tensors: dict[str, Tensor], described: dict[str, Any]) -> Any:
    """What the tensors' shapes show, unless the config says otherwise."""
    if missing := [key for key in (PATCHES, POSITIONS) if key not in tensors]:
        raise ValueError(f"it lacks the tensors {', '.join(missing)}")
    width, _, patch, _ = tensors[PATCHES].shape
    if width % HEAD_WIDTH and "num_attention_heads" not in described:
        raise ValueError(
            f"its config does not say how many heads share its {width} channels"
        )

    layers = [int(key.split(".")[2]) for key in tensors if key.startswith("encoder.l")]
    shown = {
        "hidden_size": width,
        "num_attention_heads": width // HEAD_WIDTH,
        "num_hidden_layers": max(layers) + 1,
        "patch_size": patch,
        "image_size": patch * math.isqrt(tensors[POSITIONS].shape[1] - 1),
        "use_swiglu_ffn": not any(".mlp.fc1." in key for key in tensors),
        "use_mask_token": "embeddings.mask_token" in tensors,
    }
    return Dinov2Config(**shown | described)
