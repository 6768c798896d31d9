"""LeRobot's normalisation, and how a bundle's manifest and graphs share it out."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from tactus_policy.data.layout import Conversion
from tactus_policy.data.lerobot_info import ACTION
from tactus_policy.errors import InputError
from tactus_policy.interface import Channels

# The statistics of each mode. All but the first map their two to -1 and 1.
STATISTICS = {
    "MEAN_STD": ("mean", "std"),
    "MIN_MAX": ("min", "max"),
    "QUANTILES": ("q01", "q99"),
    "QUANTILE10": ("q10", "q90"),
}


@dataclass(frozen=True)
class Scaling:
    """A value is `centre + spread * normalised`. Each tensor is f64 [channels]."""

    centre: Tensor
    spread: Tensor
    # The one value of a channel that never changed in training, and NaN for the others.
    constant: Tensor

    @classmethod
    def of_input(cls, step: Any, key: str, channels: int) -> Self:
        chosen = step.normalize_observation_keys
        if key not in step.features or (chosen is not None and key not in chosen):
            return cls._identity(channels)
        return cls._read(step, key, step.features[key].type, channels)

    @classmethod
    def of_action(cls, step: Any, channels: int) -> Self:
        return cls._read(step, ACTION, "ACTION", channels)

    @classmethod
    def _identity(cls, channels: int) -> Self:
        zeros = torch.zeros(channels, dtype=torch.float64)
        return cls(zeros, zeros + 1, zeros + torch.nan)

    @classmethod
    def _read(cls, step: Any, key: str, kind: str, channels: int) -> Self:
        mode = step.norm_map.get(kind, "IDENTITY")
        if mode == "IDENTITY":
            return cls._identity(channels)

        saved = step.state_dict()
        first, second = (
            _statistic(saved, f"{key}.{name}", channels) for name in STATISTICS[mode]
        )
        width = second if mode == "MEAN_STD" else second - first
        if (width < 0).any():
            raise InputError(
                f"the statistics of {key} give it a negative range. Compute the "
                "dataset's statistics again, and save the processors with them."
            )

        constant = first.where(width == 0, torch.nan)
        # Rounding can leave a deviation, or a mean that is not quite the value.
        if {f"{key}.min", f"{key}.max"} <= saved.keys():
            low, high = (saved[f"{key}.{end}"].flatten() for end in ("min", "max"))
            constant = low.double().where(low == high, constant)

        if mode != "MEAN_STD":
            half = width.where(width != 0, step.eps) / 2
            return cls(first + half, half, constant)
        # LeRobot undoes this mode without its epsilon, but a scale cannot be 0.
        if key == ACTION:
            return cls(first, width.where(width != 0, step.eps), constant)
        return cls(first, width + step.eps, constant)

    @property
    def is_constant(self) -> Tensor:
        return ~self.constant.isnan()

    def normalise(self, values: Tensor) -> Tensor:
        return (values - self.centre) / self.spread

    def held(self, values: Tensor) -> Tensor:
        """With each constant channel at its value."""
        return self.constant.where(self.is_constant, values)


@dataclass(frozen=True)
class Affine:
    """`values * gain + shift`, for use in a graph."""

    gain: Tensor
    shift: Tensor

    def __call__(self, values: Tensor) -> Tensor:
        return values * self.gain + self.shift


def split_state(scaling: Scaling, conversion: Conversion) -> tuple[Channels, Affine]:
    """The manifest's normalisation, and the way from there to LeRobot's.

    LeRobot divides a constant channel by its epsilon, so that the least sensor noise
    would swamp the network. Here it is always what it was in training.
    """
    scale = (scaling.spread * conversion.gain.abs()).where(~scaling.is_constant, 1.0)
    # In float32, which PyTorch and the daemon then subtract with the same result.
    offset = conversion.to_rig(scaling.centre).float().double()

    gain = conversion.gain.sign() * ~scaling.is_constant
    shift = scaling.normalise(scaling.held(conversion.from_rig(offset)))
    return _channels(conversion, offset, scale), Affine(gain.float(), shift.float())


def split_action(scaling: Scaling, conversion: Conversion) -> tuple[Channels, Tensor]:
    """The manifest's normalisation, and -1 for each joint that runs the other way."""
    scale = scaling.spread * conversion.gain.abs()
    channels = _channels(conversion, conversion.to_rig(scaling.centre), scale)
    return channels, conversion.gain.sign().float()


def from_pixels(scaling: Scaling) -> Affine:
    """From grey levels [1, 3, height, width] to LeRobot's normalised picture."""
    gain = ~scaling.is_constant / (255 * scaling.spread)
    shift = scaling.normalise(scaling.held(torch.zeros_like(gain)))
    return Affine(gain.float().view(3, 1, 1), shift.float().view(3, 1, 1))


def _channels(conversion: Conversion, offset: Tensor, scale: Tensor) -> Channels:
    joints = conversion.joints
    return Channels(
        joints.names, joints.units, tuple(offset.tolist()), tuple(scale.tolist())
    )


def _statistic(saved: dict[str, Tensor], name: str, channels: int) -> Tensor:
    # LeRobot would pass the values on as they are, to a network that never saw such.
    values = saved.get(name, torch.empty(0)).double().flatten()
    if len(values) != channels or not values.isfinite().all():
        raise InputError(
            f"the checkpoint lacks {channels} finite values of the statistic {name}. "
            "Save its processors with the statistics of the training dataset."
        )
    return values
