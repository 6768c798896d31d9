"""What each command does. Each returns the facts to report."""

import sys
import time
from argparse import Namespace
from dataclasses import replace
from typing import Any

import torch

from tactus_policy import checkpoint, recordings, untrained
from tactus_policy.checkpoint import Checkpoint
from tactus_policy.interface import Observations
from tactus_policy.recat.config import PRESETS, Config
from tactus_policy.training import loop
from tactus_policy.training.recipe import Recipe


def train(options: Namespace) -> dict[str, Any]:
    started = time.monotonic()
    checkpoint.check_destination(options.out)
    if options.threads:
        torch.set_num_threads(options.threads)
    # Fading gradients pass through subnormal numbers, which are slow.
    torch.set_flush_denormal(True)

    episodes, left_out = recordings.read_folder(options.recordings)
    reasons = f" ({recordings.describe(left_out)})" if left_out else ""
    print(
        f"training on {len(episodes)} episodes, {left_out.total()} left out{reasons}",
        file=sys.stderr,
    )

    recipe = Recipe(
        steps=options.steps,
        seed=options.seed,
        learning_rate=options.learning_rate,
        scene_weight=options.scene_weight,
    )
    interface = loop.fit_interface(episodes, options.max_steps)
    model, losses = loop.train(_config(options), interface, episodes, recipe)

    first, steps = episodes[0], min(options.reference_steps, interface.max_steps)
    sample = Observations(first.images[:steps], first.state[:steps], sources={})
    Checkpoint(model, sample).save(options.out)
    return {
        "checkpoint": str(options.out),
        "episodes": len(episodes),
        "left_out": left_out.total(),
        "parameters": _count_parameters(model),
        "steps": recipe.steps,
        **{f"{name}_loss": round(loss, 5) for name, loss in losses.items()},
        "seconds": round(time.monotonic() - started, 1),
    }


def init(options: Namespace) -> dict[str, Any]:
    checkpoint.check_destination(options.out)
    interface = untrained.franka(options.preset)
    steps = min(options.reference_steps, interface.max_steps)
    seeded = untrained.initialise(
        _config(options), interface, options.photos, steps, options.seed
    )
    seeded.save(options.out)
    return {
        "checkpoint": str(options.out),
        "parameters": _count_parameters(seeded.model),
    }


def export(options: Namespace) -> dict[str, Any]:
    loaded = Checkpoint.load(options.checkpoint)
    # The ONNX tools take seconds to import, which the other commands need not pay.
    from tactus_policy.recat.export import export as export_recat

    name = options.name or options.out.resolve().name
    export_recat(loaded.model, loaded.sample, options.out, name)
    return {
        "bundle": str(options.out),
        "name": name,
        "bytes": sum(file.stat().st_size for file in options.out.iterdir()),
        "reference_steps": len(loaded.sample.state),
    }


def _config(options: Namespace) -> Config:
    preset = PRESETS[options.preset]
    return replace(preset, backbone=options.backbone or preset.backbone)


def _count_parameters(model: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())
