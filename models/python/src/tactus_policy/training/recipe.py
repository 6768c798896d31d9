"""The settings of a training run."""

import math
from dataclasses import dataclass
from typing import Literal

from tactus_policy.errors import InputError


@dataclass(frozen=True)
class Recipe:
    steps: int = 2000
    seed: int = 0
    # "muon" leaves all but the hidden matrices to AdamW.
    optimiser: Literal["muon", "adamw"] = "muon"
    learning_rate: float = 4e-3
    # Of the hidden matrices only.
    weight_decay: float = 0.05
    warm_up_steps: int = 50
    # The last share of the steps, over which the rate falls linearly to zero.
    decay_share: float = 0.7
    # Over all processes.
    episodes_per_step: int = 4
    # The ticks of each episode at which actions are learned. None streams the episode:
    # every step of memory, in order.
    ticks_per_episode: int | None = 32
    # The share of those ticks, or of a streamed episode's weight, that goes to the
    # ticks around the recorded decisions.
    decision_share: float = 0.3
    decision_window: tuple[int, int] = (-4, 12)
    # The weight of the loss of the training-only head that predicts the scene.
    scene_weight: float = 0.1
    # "range" puts every action within ±1, as a sampler that clips needs.
    action_scaling: Literal["deviation", "range"] = "deviation"

    def __post_init__(self) -> None:
        ranges = {
            "steps": (1, math.inf),
            "seed": (0, 2**64),
            "learning_rate": (0, math.inf),
            "weight_decay": (0, math.inf),
            "warm_up_steps": (0, math.inf),
            "decay_share": (0, math.inf),
            "episodes_per_step": (1, math.inf),
            "ticks_per_episode": (1, math.inf),
            "decision_share": (0, 1),
            "scene_weight": (0, math.inf),
        }
        for name, (least, bound) in ranges.items():
            value = getattr(self, name)
            if value is not None and not least <= value < bound:
                below = f", and less than {bound}" if bound < math.inf else ""
                raise InputError(
                    f"recipe.{name} is {value}; give {least} or more{below}."
                )
