"""What a policy sees and drives: its rate, cameras and joints, and their normalisation."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from PIL import Image
from torch import Tensor

# A joint that hardly moves in training must not have its sensor noise magnified.
SMALLEST_SCALE = {"m": 0.005}
SMALLEST_SCALE_OTHERWISE = 0.05

ACTION_KINDS = ("absolute", "relative", "delta", "velocity")


@dataclass(frozen=True)
class Camera:
    """A camera and its preparation. Sizes are (width, height) in pixels."""

    name: str
    source: tuple[int, int]
    crop: tuple[int, int, int, int]  # x, y, width, height
    size: tuple[int, int]

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        return cls(
            fields["name"],
            tuple(fields["source"]),
            tuple(fields["crop"]),
            tuple(fields["size"]),
        )

    def prepare(self, frame: Image.Image) -> Image.Image:
        """Turns a source frame into the model's input, as the daemon does."""
        x, y, width, height = self.crop
        cropped = frame.crop((x, y, x + width, y + height))
        return cropped.resize(self.size, Image.Resampling.BILINEAR)


@dataclass(frozen=True)
class Channels:
    """Named values. The model works on (value - offset) / scale."""

    names: tuple[str, ...]
    units: tuple[str, ...]
    offset: tuple[float, ...]
    scale: tuple[float, ...]

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        return cls(**{key: tuple(values) for key, values in fields.items()})

    @classmethod
    def fit(cls, names: tuple[str, ...], units: tuple[str, ...], rows: Tensor) -> Self:
        """Takes offset and scale from the mean and deviation of `rows`."""
        floor = [SMALLEST_SCALE.get(unit, SMALLEST_SCALE_OTHERWISE) for unit in units]
        scale = rows.std(0, correction=0).maximum(torch.tensor(floor))
        return cls(names, units, _rounded(rows.mean(0)), _rounded(scale))

    def normalise(self, values: Tensor) -> Tensor:
        offset, scale = self._tensors
        return (values - offset) / scale

    def restore(self, values: Tensor) -> Tensor:
        offset, scale = self._tensors
        return values * scale + offset

    @cached_property
    def _tensors(self) -> tuple[Tensor, Tensor]:
        return torch.tensor(self.offset), torch.tensor(self.scale)


@dataclass(frozen=True)
class Interface:
    """Everything about the robot that a policy is tied to."""

    rate_hz: float
    max_steps: int
    cameras: tuple[Camera, ...]
    state: Channels
    action: Channels
    action_kind: str = "absolute"  # one of ACTION_KINDS
    absolute: tuple[str, ...] = ()  # joints whose actions are positions in any kind

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        return cls(
            fields["rate_hz"],
            fields["max_steps"],
            tuple(Camera.from_dict(camera) for camera in fields["cameras"]),
            Channels.from_dict(fields["state"]),
            Channels.from_dict(fields["action"]),
            fields.get("action_kind", "absolute"),
            tuple(fields.get("absolute", ())),
        )


@dataclass(frozen=True)
class Observations:
    """What a policy sees over consecutive ticks from the start of an episode."""

    images: Tensor  # u8 [ticks, cameras, height, width, 3], prepared
    state: Tensor  # f32 [ticks, joints], in joint units
    sources: dict[str, Tensor]  # by camera: the raw frame of tick 0, where it is known
    instruction: str | None = None


def _rounded(values: Tensor) -> tuple[float, ...]:
    return tuple(round(value, 5) for value in values.tolist())
