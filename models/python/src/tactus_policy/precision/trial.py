"""Runs a bundle's graphs over whole episodes, in float32."""

import random
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import save_file
from torch import Tensor

from tactus_policy.export import samplers
from tactus_policy.export.example import Frames
from tactus_policy.export.function import IMAGE, Tensors
from tactus_policy.export.policy import Policy
from tactus_policy.export.rollout import Rollout
from tactus_policy.export.session import Session

CALIBRATION_RUNS = 24


class Calibration:
    """An even draw from all the inputs that each graph was given."""

    def __init__(self) -> None:
        self.inputs: dict[str, list[Tensors]] = defaultdict(list)
        self._offered: dict[str, int] = defaultdict(int)
        self._random = random.Random(0)

    def offer(self, role: str, inputs: Tensors) -> None:
        self._offered[role] += 1
        kept, place = self.inputs[role], self._random.randrange(self._offered[role])
        if len(kept) < CALIBRATION_RUNS:
            kept.append({name: value.clone() for name, value in inputs.items()})
        elif place < CALIBRATION_RUNS:
            kept[place] = {name: value.clone() for name, value in inputs.items()}


@dataclass(frozen=True)
class Script:
    """What a reference episode fixes: where it plans, from which noise, and what merges."""

    first_draws: dict[int, Tensor | None]
    merges: list[dict[str, int]]

    @classmethod
    def of(cls, reference: Tensors) -> Self:
        plans = reference["plan_step"].tolist()
        draws: list[Tensor | None] = [None] * len(plans)
        if "noise" in reference:
            sides = reference["noise"].shape[-2:]
            draws = list(reference["noise"].reshape(len(plans), -1, *sides)[:, 0])

        banks = {
            name.removeprefix("merge."): places.tolist()
            for name, places in reference.items()
            if name.startswith("merge.")
        }
        steps = range(len(reference["state"]))
        merges = [
            {name: places[step] for name, places in banks.items()} for step in steps
        ]
        return cls(dict(zip(plans, draws, strict=True)), merges)


def run(
    policy: Policy,
    graphs: Mapping[str, Session],
    frames: Frames,
    script: Script | None = None,
    calibration: Calibration | None = None,
) -> Tensor:
    """The normalised chunks of the script's plans, or of those that the daemon would make."""

    def call(role: str, offered: Tensors, when: str) -> Tensors:
        if calibration:
            calibration.offer(
                role, {name: offered[name] for name in graphs[role].inputs}
            )
        return graphs[role](offered)

    plans = script.first_draws if script else dict.fromkeys(_plan_steps(policy, frames))
    rollout = Rollout(policy, frames, call, near_tie=torch.inf)
    chunks = []
    for step in range(len(frames.state)):
        rollout.advance(script.merges[step] if script else None)
        if step in plans:
            chunks.append(rollout.plan({}, seed=step, first_draw=plans[step]))
    return torch.stack(chunks)


def write(path: Path, policy: Policy, frames: Frames, chunks: Tensor) -> None:
    """An episode for `tactus verify --episode`, with the chunks that `run` gave unscripted."""
    steps = _plan_steps(policy, frames)
    tensors = {IMAGE + name: view for name, view in frames.images.items()} | {
        "state": frames.state.float(),
        "plan_step": torch.tensor(steps),
        "actions": policy.interface.action.restore(chunks.double()).float(),
    }
    if policy.sampler.draws:
        draws = [samplers.noise(policy.sampler, policy.chunk_shape, s) for s in steps]
        tensors["noise"] = torch.stack(draws)
    whole = {name: tensor.contiguous() for name, tensor in tensors.items()}
    save_file(whole, path, {"instruction": frames.instruction or ""})


def _plan_steps(policy: Policy, frames: Frames) -> range:
    return range(0, len(frames.state), policy.execute // policy.stride)
