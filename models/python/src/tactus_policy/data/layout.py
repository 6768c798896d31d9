"""What LeRobot's files do not say: how their cameras and joints map to a rig."""

import math
import re
from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from tactus_policy.data.actions import absolute_joints
from tactus_policy.data.episodes import Joints
from tactus_policy.data.units import Unit, assign
from tactus_policy.errors import InputError
from tactus_policy.interface import Camera

Size = tuple[int, int]  # width, height

# Common sizes such as 848x480 and 1280x720 are this near to the same shape.
ASPECT_TOLERANCE = 0.01

_CAMERA = re.compile(
    r"(?P<key>[^=:]+)(?:=(?P<name>[^=:]+))?"
    r"(?::(?P<source>[1-9]\d*x[1-9]\d*)(?::(?P<crop>\d+,\d+(?:,[1-9]\d*){2}))?)?"
)


@dataclass(frozen=True)
class Column:
    """The state or the action, as LeRobot describes it."""

    width: int
    names: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Conversion:
    """A column's joints. Its values are `zero + gain * value` on the rig."""

    joints: Joints
    gain: Tensor  # f64 [joints]
    zero: Tensor

    def to_rig(self, values: Tensor) -> Tensor:
        return self.zero + self.gain * values.double()

    def from_rig(self, values: Tensor) -> Tensor:
        return (values.double() - self.zero) / self.gain


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The user's options as they were typed, and what the stored actions mean."""

    joints: Sequence[str] | None = None
    units: str | None = None
    action_joints: Sequence[str] | None = None
    action_units: str | None = None
    camera: Sequence[str] = ()
    kind: str = "absolute"
    absolute: Sequence[str] | None = None

    @classmethod
    def from_options(
        cls, options: Namespace, kind: str, absolute: Sequence[str] | None
    ) -> Self:
        return cls(
            joints=options.joints,
            units=options.units,
            action_joints=options.action_joints,
            action_units=options.action_units,
            camera=options.camera or (),
            kind=kind,
            absolute=absolute,
        )

    def conversions(
        self, state: Column, action: Column
    ) -> tuple[Conversion, Conversion]:
        """Those of the state and of the action."""
        measured = check_names("--joints", "state", state, self.joints or state.names)
        given = self.action_joints or self._action_names(state, action, measured)
        driven = check_names("--action-joints", "action", action, given)

        if self.action_units:
            state_units = assign("--units", self.units, measured)
            action_units = assign("--action-units", self.action_units, driven)
        else:
            both = list(dict.fromkeys(measured + driven))
            state_units = action_units = assign("--units", self.units, both)

        driven_joints = _joints(driven, action_units)
        positions = absolute_joints(driven_joints, self.absolute)
        if self.kind == "absolute":
            positions = driven
        return (
            _conversion(_joints(measured, state_units), state_units, measured),
            _conversion(driven_joints, action_units, positions),
        )

    def _action_names(
        self, state: Column, action: Column, measured: tuple[str, ...]
    ) -> Sequence[str] | None:
        if action.names is None:
            return measured
        if self.joints is None:
            return action.names
        # The dataset's own names tell which value of the state each action belongs to.
        renamed = dict(zip(state.names or (), measured, strict=False))
        if set(action.names) <= set(renamed):
            return [renamed[name] for name in action.names]
        return None

    def cameras(self, sizes: Mapping[str, Size], sized: bool) -> dict[str, Camera]:
        """The cameras that the options name, by key, prepared to LeRobot's `sizes`.

        With `sized`, each must come with its size on the rig.
        """
        known = {key: unchanged(key, size) for key, size in sizes.items()}
        return read_cameras(self.camera, known, sized)


def read_cameras(
    texts: Sequence[str], known: Mapping[str, Camera], sized: bool
) -> dict[str, Camera]:
    """The `known` cameras that the values of --camera name, as those change them."""
    keys = {short_name(key): key for key in known} | {key: key for key in known}
    cameras = {}
    for text in texts:
        match = _CAMERA.fullmatch(text)
        if match is None or (sized and not match["source"]):
            raise InputError(
                f"--camera {text} is not KEY=NAME:WxH. Give its name in the data, the "
                "rig's name and the camera's size, as in top=side:640x480."
            )
        key = keys.get(match["key"])
        if key is None or key in cameras:
            raise InputError(
                f"--camera {match['key']} is unknown or given twice. "
                f"The cameras are {', '.join(map(short_name, known))}."
            )
        cameras[key] = _camera(match, known[key])
    return cameras


def short_name(key: str) -> str:
    return key.removeprefix("observation.").removeprefix("images.")


def unchanged(key: str, size: Size) -> Camera:
    """A camera that is on the rig as it was in the dataset."""
    return Camera(short_name(key), size, (0, 0, *size), size)


def check_distinct(cameras: Mapping[str, Camera]) -> None:
    names = [camera.name for camera in cameras.values()]
    if len(set(names)) < len(names):
        raise InputError(
            f"the cameras would be named {', '.join(names)}. "
            "Give each its own name with --camera KEY=NAME."
        )


def _camera(given: re.Match[str], known: Camera) -> Camera:
    name, source = given["name"] or known.name, _numbers(given["source"])
    if not given["crop"] and source in ((), known.source):
        return replace(known, name=name)
    if not given["crop"] and known.crop != (0, 0, *known.source):
        raise InputError(
            f"--camera {given[0]} has no crop, but the policy was trained on the part "
            f"{','.join(map(str, known.crop))} of {known.source[0]}x{known.source[1]}. "
            "Add the same view as :X,Y,W,H."
        )

    x, y, width, height = _numbers(given["crop"]) or (0, 0, *source)
    if x + width > source[0] or y + height > source[1]:
        raise InputError(
            f"--camera {given[0]} reaches outside the picture. "
            "Give x, y, width and height within it."
        )

    size = known.source
    alike = math.isclose(width / height, size[0] / size[1], rel_tol=ASPECT_TOLERANCE)
    if not alike and not given["crop"]:
        raise InputError(
            f"--camera {given[0]} has another shape than the data's {size[0]}x{size[1]}. "
            f"Add the part that the dataset shows as :X,Y,W,H, which is "
            f":0,0,{width},{height} if its pictures were squeezed."
        )
    return Camera(name, (source[0], source[1]), (x, y, width, height), known.size)


def _numbers(text: str | None) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text or "")))


def check_names(
    option: str, what: str, column: Column, names: Sequence[str] | None
) -> tuple[str, ...]:
    if names is None or not len(set(names)) == len(names) == column.width:
        known = f" ({', '.join(column.names)})" if column.names else ""
        raise InputError(
            f"the {what} has {column.width} values{known}. Give {option} "
            f"{column.width} different names, in that order, as the rig has them."
        )
    return tuple(names)


def _joints(names: tuple[str, ...], by_name: Mapping[str, Unit]) -> Joints:
    return Joints(names, tuple(by_name[name].on_rig for name in names))


def _conversion(
    joints: Joints, by_name: Mapping[str, Unit], positions: Sequence[str]
) -> Conversion:
    gain = [by_name[name].gain for name in joints.names]
    # A step or a speed does not depend on where a range begins.
    zero = [by_name[name].zero if name in positions else 0.0 for name in joints.names]
    return Conversion(joints, *torch.tensor([gain, zero], dtype=torch.float64))
