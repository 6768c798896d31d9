"""The settings of a training run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    steps: int = 2000
    seed: int = 0
    learning_rate: float = 4e-3
    weight_decay: float = 0.05
    warm_up_steps: int = 50
    # The last share of the steps, over which the rate falls linearly to zero.
    decay_share: float = 0.7
    episodes_per_step: int = 4
    # The ticks of each episode at which the decoder and the frame encoder learn.
    ticks_per_episode: int = 32
    # The share of those ticks that is drawn from around the recorded decisions.
    decision_share: float = 0.3
    decision_window: tuple[int, int] = (-4, 12)
    # The weight of the loss of the training-only head that predicts the scene.
    scene_weight: float = 0.1
