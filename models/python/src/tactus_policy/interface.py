"""What a policy sees and drives: its rate, cameras and joints, and their normalisation."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from PIL import Image
from torch import Tensor

from tactus_policy.errors import InputError

# A joint that hardly moves in training must not have its sensor noise magnified.
SMALLEST_SCALE = {"m": 0.005}
SMALLEST_SCALE_OTHERWISE = 0.05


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
    def plain(cls, names: tuple[str, ...], units: tuple[str, ...]) -> Self:
        """With no normalisation: the model works in joint units."""
        return cls(names, units, (0.0,) * len(names), (1.0,) * len(names))

    @classmethod
    def fit(cls, names: tuple[str, ...], units: tuple[str, ...], rows: Tensor) -> Self:
        """Takes offset and scale from the mean and deviation of `rows`."""
        floor = [SMALLEST_SCALE.get(unit, SMALLEST_SCALE_OTHERWISE) for unit in units]
        scale = rows.std(0, correction=0).maximum(torch.tensor(floor))
        return cls(names, units, _rounded(rows.mean(0)), _rounded(scale))

    def normalise(self, values: Tensor) -> Tensor:
        offset, scale = self._tensors(values)
        return (values - offset) / scale

    def restore(self, values: Tensor) -> Tensor:
        offset, scale = self._tensors(values)
        return values * scale + offset

    def _tensors(self, values: Tensor) -> tuple[Tensor, ...]:
        dtype = torch.promote_types(values.dtype, torch.float32)
        both = torch.tensor(
            [self.offset, self.scale], dtype=dtype, device=values.device
        )
        return both.unbind()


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

    def normalised(
        self,
        *,
        state: tuple[Any, Any] | None = None,
        action: tuple[Any, Any] | None = None,
    ) -> Self:
        """A copy whose model works on (value - offset) / scale, given as (offset, scale).

        Each is one number, or an array with one for each joint.
        """
        return replace(
            self,
            state=_scaled(self.state, *state) if state else self.state,
            action=_scaled(self.action, *action) if action else self.action,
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


def _scaled(channels: Channels, offset: Any, scale: Any) -> Channels:
    def per_joint(given: Any) -> tuple[float, ...]:
        values = torch.as_tensor(given, dtype=torch.float64).flatten()
        if len(values) not in (1, len(channels.names)):
            raise InputError(
                f"an offset or scale has {len(values)} values; give one, or one for "
                f"each of {', '.join(channels.names)}."
            )
        return tuple(values.expand(len(channels.names)).tolist())

    return replace(channels, offset=per_joint(offset), scale=per_joint(scale))
