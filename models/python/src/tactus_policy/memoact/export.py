"""Writes a MemoAct model as a bundle."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tactus_policy.export import write_bundle
from tactus_policy.export.memory import steps_needed
from tactus_policy.interface import Observations
from tactus_policy.memoact.model import MemoAct


def export(model: MemoAct, sample: Observations, destination: Path, name: str) -> None:
    """`sample` holds one observation for each step of memory."""
    config, unet = model.config, model.unet

    def time(time: Tensor) -> dict[str, Tensor]:
        return {"time_film": unet.time_term(time)}

    def denoise(x: Tensor, time_film: Tensor, condition_film: Tensor) -> Tensor:
        prediction: Tensor = unet(x, time_film + condition_film)
        return prediction

    banks = model.memory.banks() if model.memory else {}
    needed = max(map(steps_needed, banks.values()), default=1)
    write_bundle(
        destination,
        name=name,
        interface=model.interface,
        example=sample,
        # A sample that ends before the bank has forgotten anything is repeated.
        steps=len(sample.state) if len(sample.state) >= needed else None,
        horizon=config.horizon,
        execute=config.execute,
        stride=config.stride,
        measures_time=config.measures_time,
        sampler=config.sampler.build(clip=model.action_bound.item()),
        time=time,
        denoise=denoise,
        **_conditioning(model),
    )


def _conditioning(model: MemoAct) -> dict[str, Any]:
    """The graphs and the memory that lead from an observation to the UNet's FiLM."""

    def encode(images: dict[str, Tensor], state: Tensor) -> dict[str, Tensor]:
        return {"token": model.encode(torch.stack(list(images.values()), 1), state)}

    def condition(fused: Tensor) -> dict[str, Tensor]:
        return {"condition_film": model.unet.condition_term(fused)}

    def look(images: dict[str, Tensor], state: Tensor) -> dict[str, Tensor]:
        return condition(encode(images, state)["token"])

    # Without a memory, nothing need run on the tick thread.
    if model.memory is None:
        return {"condition": look}
    return {
        "encode": encode,
        "remember": model.memory.remember,
        "memory": model.memory.banks(),
        "condition": condition,
    }
