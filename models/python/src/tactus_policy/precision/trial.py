"""Runs a bundle's graphs over whole episodes, to compare two precisions' joint targets."""

import random
from collections import defaultdict
from collections.abc import Collection, Mapping

import torch
from torch import Tensor

from tactus_policy.export.example import Frames
from tactus_policy.export.function import Tensors
from tactus_policy.export.policy import Policy
from tactus_policy.export.rollout import Rollout
from tactus_policy.export.session import Session
from tactus_policy.interface import Interface

CALIBRATION_RUNS = 24
Merges = list[dict[str, int]]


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


def run(
    policy: Policy,
    graphs: Mapping[str, Session],
    frames: Frames,
    plans: Collection[int] | None = None,
    follow: Merges | None = None,
    calibration: Calibration | None = None,
) -> Tensor:
    """The normalised chunks of the steps `plans`, or of those on which the daemon plans.

    Banks `follow` the given merges, however far those are from their own choice.
    """

    def call(role: str, offered: Tensors, when: str) -> Tensors:
        if calibration:
            calibration.offer(
                role, {name: offered[name] for name in graphs[role].inputs}
            )
        return graphs[role](offered)

    steps = range(len(frames.state))
    plans = steps[:: policy.execute // policy.stride] if plans is None else plans
    rollout = Rollout(policy, frames, call, near_tie=torch.inf)
    chunks = []
    for step in steps:
        rollout.advance(follow[step] if follow else None)
        if step in plans:
            chunks.append(rollout.plan({}, seed=step))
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
