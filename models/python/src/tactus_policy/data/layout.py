"""What a LeRobot dataset does not say: how its cameras and joints map to a rig."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from tactus_policy.data.episodes import Joints
from tactus_policy.errors import InputError
from tactus_policy.interface import Camera

# The rig's unit, and how many of it make one.
UNITS = {
    "rad": ("rad", 1.0),
    "deg": ("rad", math.pi / 180),
    "m": ("m", 1.0),
    "mm": ("m", 1e-3),
}


@dataclass(frozen=True, kw_only=True)
class Layout:
    image_size: tuple[int, int]
    crop: tuple[int, int, int, int] | None = None  # None keeps the whole picture
    # The rig's name for each of the dataset's cameras to use; empty for all of them.
    camera_names: Mapping[str, str] = field(default_factory=dict)
    joint_names: tuple[str, ...] | None = None
    # One for each joint, or one for all: "deg", or with a factor, as in "0.08m".
    units: tuple[str, ...] | None = None

    def cameras(self, sources: Mapping[str, tuple[int, int]]) -> dict[str, Camera]:
        """From each camera's key and size: the cameras to use, in order, by key."""
        short = {key.rpartition(".")[2]: key for key in sources}
        cameras = {}
        for given, name in (self.camera_names or {s: s for s in short}).items():
            key = short.get(given, given)
            if key not in sources:
                raise InputError(
                    f"the dataset has no camera {given}. "
                    f"Give --camera one of {', '.join(short)}."
                )
            width, height = sources[key]
            crop = self.crop or (0, 0, width, height)
            if crop[0] + crop[2] > width or crop[1] + crop[3] > height:
                raise InputError(
                    f"--crop reaches outside {key}, which is {width}x{height}. "
                    "Give x, y, width and height within the picture."
                )
            cameras[key] = Camera(name, (width, height), crop, self.image_size)
        if len({camera.name for camera in cameras.values()}) < len(cameras):
            raise InputError("--camera gives a name twice. Give each camera its own.")
        return cameras

    def joints(
        self, column: str, width: int, names: Sequence[str] | None
    ) -> tuple[Joints, Tensor]:
        """A column's joints, and the factors that put its values in their units."""
        names = self.joint_names or names
        if names is None or not len(set(names)) == len(names) == width:
            raise InputError(
                f"{column} has {width} values, but their names are {names}. "
                f"Give --joints {width} different names, as the rig has them."
            )
        if self.units is None or len(self.units) not in (1, width):
            raise InputError(
                f"a LeRobot dataset does not state its units. Give --units one for "
                f"each of {', '.join(names)}, or one for all: rad, deg, m or mm, or "
                "0.08m for a gripper whose 1 means 0.08 m."
            )
        given = self.units * (width // len(self.units))
        units, factors = zip(*map(_unit, given), strict=True)
        return Joints(tuple(names), units), torch.tensor(factors)


def _unit(text: str) -> tuple[str, float]:
    match = re.fullmatch(rf"(\d*\.?\d+(?:e-?\d+)?)?({'|'.join(UNITS)})", text)
    if match is None or not 0 < float(match[1] or 1) < math.inf:
        raise InputError(
            f"--units has {text}. Give rad, deg, m or mm, perhaps after a factor "
            "above 0, as in 0.08m."
        )
    unit, factor = UNITS[match[2]]
    return unit, factor * float(match[1] or 1)
