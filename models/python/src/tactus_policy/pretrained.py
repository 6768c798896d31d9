"""Pretrained models: loaded whole and frozen, adapted with LoRA, merged for export.

`transformers` and `peft` take seconds to import, so only a model that uses them pays.
"""

import copy
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

ModuleT = TypeVar("ModuleT", bound=nn.Module)
NAMES_SHOWN = 5


def check_folder(name: str) -> None:
    """Raises `ValueError` for a path to no folder, which would be taken for a hub name."""
    is_path = name.startswith((".", "/", "~")) or name.endswith("/")
    if (is_path or name.count("/") > 1) and not Path(name).is_dir():
        raise ValueError("there is no such folder")


def load_frozen(
    kind: Any, name: str | None, parts: tuple[str, ...], **options: Any
) -> Any:
    """`kind.from_pretrained`, which alone would leave missing tensors random.

    Every stored tensor whose name starts with one of `parts` must find a use.
    Raises `ValueError` with the names of the tensors at fault.
    """
    model, report = kind.from_pretrained(
        name,
        dtype=torch.float32,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
        **options,
    )
    faults = {
        "lacks the tensors": report["missing_keys"],
        "has wrong shapes in": [key for key, *_ in report["mismatched_keys"]],
        f"has tensors that a {kind.__name__} does not have:": [
            key for key in report["unexpected_keys"] if key.startswith(parts)
        ],
    }
    for fault, keys in faults.items():
        if keys:
            raise ValueError(f"it {fault} {_listed(keys)}")
    return model.requires_grad_(False)


def with_lora(model: Any, rank: int, layers: list[str]) -> Any:
    """Gives the linear layers of these names trainable adapters; rank 0 gives none."""
    if not rank:
        return model
    from peft import LoraConfig, LoraModel

    config = LoraConfig(r=rank, lora_alpha=rank, target_modules=layers)
    return LoraModel(model, config, "default")


def merged(model: ModuleT) -> ModuleT:
    """The same function with no adapters. The model itself stays as it is."""
    adapted = [
        name
        for name, module in model.named_modules()
        if hasattr(module, "merge_and_unload")
    ]
    if adapted:
        model = copy.deepcopy(model)
    for name in adapted:
        tuner: Any = model.get_submodule(name)
        model.set_submodule(name, tuner.merge_and_unload())
    return model


def _listed(names: Iterable[str]) -> str:
    ordered = sorted(names)
    rest = len(ordered) - NAMES_SHOWN
    return ", ".join(ordered[:NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
