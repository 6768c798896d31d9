"""What a source of episodes gives: numbers up front, and frames on demand."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from tactus_policy.interface import Camera


@dataclass(frozen=True)
class Joints:
    names: tuple[str, ...]
    units: tuple[str, ...]  # "rad", "m", or "1" for none


@dataclass(frozen=True)
class Rig:
    """What all episodes of one training run must have in common."""

    rate_hz: float
    cameras: tuple[Camera, ...]
    state: Joints
    action: Joints


@dataclass(frozen=True, kw_only=True)
class Episode:
    name: str  # for messages
    rig: Rig
    state: Tensor  # f32 [ticks, joints], in the rig's units
    actions: Tensor  # f32 [labelled ticks, joints], in the rig's units
    # Yields each tick's prepared pictures, u8 [cameras, height, width, 3], in order.
    # It is kept for the whole run, so it must hold no arrays or open files. It may be
    # called many times, and from several threads at once.
    frames: Callable[[], Iterable[np.ndarray]]
    instruction: str | None = None
    first_action: int = 0  # the tick of actions[0]
    decisions: tuple[int, ...] = ()  # ticks
    scene: dict[str, Any] = field(default_factory=dict)  # of the `scene` event
    progress: Tensor | None = None  # f32 [ticks, values], of the `progress` events


class Unusable(Exception):
    """An episode that is no example to follow. The message completes "3 episodes …"."""


class Source(Protocol):
    remedy: str  # a sentence, for when no episode can be used
    unused_cameras: tuple[str, ...]  # those that the data has and the rig lacks

    def __len__(self) -> int: ...

    def episode(self, index: int) -> Episode:
        """Called once for each index, in order. `Unusable` leaves the episode out."""
