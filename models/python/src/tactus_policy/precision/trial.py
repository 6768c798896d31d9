"""Runs a bundle's graphs over whole episodes, to compare two precisions' joint targets."""

import random
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from tactus_policy.export.example import Frames
from tactus_policy.export.function import Tensors
from tactus_policy.export.policy import Policy
from tactus_policy.export.rollout import Rollout
from tactus_policy.export.session import Session
from tactus_policy.interface import Interface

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

    steps = range(len(frames.state))
    plans = (
        script.first_draws
        if script
        else dict.fromkeys(steps[:: policy.execute // policy.stride])
    )
    rollout = Rollout(policy, frames, call, near_tie=torch.inf)
    chunks = []
    for step in steps:
        rollout.advance(script.merges[step] if script else None)
        if step in plans:
            chunks.append(rollout.plan({}, seed=step, first_draw=plans[step]))
    return torch.stack(chunks)


def targets(interface: Interface, chunks: Tensor) -> Tensor:
    """Counted from joints at zero. An error in a step or a speed adds up along the chunk."""
    actions = interface.action.restore(chunks.double())
    factor = {"delta": 1, "velocity": 1 / interface.rate_hz}.get(interface.action_kind)
    if factor is None:
        return actions
    absolute = torch.tensor(
        [name in interface.absolute for name in interface.action.names]
    )
    return torch.where(absolute, actions, factor * actions.cumsum(1))
