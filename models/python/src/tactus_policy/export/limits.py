"""Refuses, before any work is done, what the daemon would refuse or no arm could mean."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

from tactus_policy.arguments import ACTION_KINDS, LONGEST_EPISODE, LONGEST_SIDE
from tactus_policy.errors import InputError
from tactus_policy.interface import Camera, Channels, Interface

MAX_ELEMENTS = 1 << 30
MAX_ROWS = 4096
# For the plain numbers of an outside simulator.
NO_UNIT = "1"
UNITS = ("rad", "m", NO_UNIT)
# To go on while it plans, the daemon needs so many actions after those that it executes.
SPARE_ACTIONS = 3

# Each is far above real use, so that only a wrong unit or action kind reaches it.
FARTHEST = {"rad": 4 * math.pi, "m": 2.0, NO_UNIT: math.inf}
# Of a typical action, in units a second and in units from where the joint is.
FASTEST = 10.0
LONGEST_MOVE = 1.5


def require(holds: object, problem: str) -> None:
    if not holds:
        raise InputError(problem)


def whole(name: str, value: Any, low: int, high: int) -> None:
    require(
        type(value) is int and low <= value <= high,
        f"{name} is {value!r}; it must be an int from {low} to {high}.",
    )


def within(name: str, value: float, low: float, high: float) -> None:
    require(
        low <= value <= high, f"{name} is {value}; it must be from {low} to {high}."
    )


def positive(name: str, value: float | None) -> None:
    require(
        value is None or 0 < value < math.inf,
        f"{name} is {value}; it must be finite and above 0.",
    )


def one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    require(value in choices, f"{name} is {value!r}; choose from {listed(choices)}.")


def listed(names: Iterable[Any]) -> str:
    return ", ".join(f"`{name}`" for name in names) or "nothing"


def check_timing(
    horizon: int, execute: int, *, measures_time: bool, stride: int = 1, past: int = 0
) -> None:
    whole("horizon", horizon, 1, MAX_ROWS)
    whole("execute", execute, 1, horizon)
    whole("past", past, 0, MAX_ROWS)
    whole("stride", stride, 1, execute)
    require(
        execute % stride == 0, f"stride is {stride}; it must divide execute, {execute}."
    )
    require(
        not measures_time or execute + SPARE_ACTIONS <= horizon,
        f"execute is {execute}; give at least {SPARE_ACTIONS} less than horizon, which "
        f"is {horizon}. A policy that measures time by its steps cannot pause for a "
        "plan; only one with measures_time=False can.",
    )


def check_interface(interface: Interface) -> None:
    within("rate_hz", interface.rate_hz, 0.1, 200)
    whole("max_steps", interface.max_steps, 1, LONGEST_EPISODE)
    _check_channels("state", interface.state)
    _check_channels("action", interface.action)

    one_of("action_kind", interface.action_kind, ACTION_KINDS)
    for joint in interface.absolute:
        one_of("a joint in `absolute`", joint, interface.action.names)
    _check_plausible(interface)

    _check_names("cameras", [camera.name for camera in interface.cameras])
    for camera in interface.cameras:
        check_camera(camera)


def check_camera(camera: Camera) -> None:
    for side in (*camera.source, *camera.size):
        whole(f"a side of camera `{camera.name}`", side, 1, LONGEST_SIDE)

    for value in camera.crop:
        whole(f"a value in the crop of `{camera.name}`", value, 0, LONGEST_SIDE)

    x, y, width, height = camera.crop
    require(
        x < x + width <= camera.source[0] and y < y + height <= camera.source[1],
        f"camera `{camera.name}` has the crop {camera.crop}; its x, y, width and "
        f"height must lie within the source, {camera.source}.",
    )


def _check_channels(table: str, channels: Channels) -> None:
    _check_names(f"{table}.names", channels.names)
    for key in ("units", "offset", "scale"):
        count = len(getattr(channels, key))
        require(
            count == len(channels.names),
            f"{table}.{key} has {count} entries for {len(channels.names)} joints; "
            "give one for each.",
        )

    for name, unit, offset, scale in _joints(channels):
        one_of(f"{table}.units of {name}", unit, UNITS)
        require(
            math.isfinite(offset),
            f"{table}.offset of {name} is {offset}; it must be finite.",
        )
        positive(f"{table}.scale of {name}", scale)
        require(
            unit != "rad" or "gripper" not in name.lower(),
            f"{table}.units of {name} is rad, but a gripper's opening is in m. On the "
            f"command line, add {name}=m or a range such as {name}=0..100:0..0.08m to "
            "--units. If it is no gripper, rename it.",
        )


def _check_plausible(interface: Interface) -> None:
    """The offset is a joint's typical value, and the scale is how far it strays."""
    for joint in _joints(interface.state):
        _check_position("state", *joint)

    kind = interface.action_kind
    for name, unit, offset, scale in _joints(interface.action):
        if kind == "absolute" or name in interface.absolute or unit == NO_UNIT:
            _check_position("action", name, unit, offset, scale)
            continue

        size = abs(offset) * (interface.rate_hz if kind == "delta" else 1)
        most, per = (LONGEST_MOVE, "") if kind == "relative" else (FASTEST, "/s")
        require(
            size <= most,
            f"action.offset of {name} is {offset:.3g}, so a typical `{kind}` action "
            f"moves it by {size:.3g} {unit}{per}, and over {most:g} is refused. The "
            "actions are probably positions, which are `absolute`, or in another unit. "
            "Look at action_kind, or at --actions, --recorded-actions, --absolute and "
            "--action-units on the command line.",
        )


def _check_position(
    table: str, name: str, unit: str, offset: float, scale: float
) -> None:
    require(
        abs(offset) + scale <= FARTHEST[unit],
        f"the {table} of {name} has the offset {offset:.3g} and the scale {scale:.3g}, "
        f"and no joint goes beyond {FARTHEST[unit]:.3g} {unit}. The values are probably "
        "in another unit, such as degrees, millimetres or percent. Convert them to "
        f"{unit}, or name their unit with --units on the command line.",
    )


def _joints(channels: Channels) -> Iterable[tuple[str, str, float, float]]:
    return zip(
        channels.names, channels.units, channels.offset, channels.scale, strict=True
    )


def _check_names(field: str, names: Collection[str]) -> None:
    require(names, f"{field} is empty; give at least one.")
    for name, count in Counter(names).items():
        require(count == 1, f"`{name}` stands twice in {field}; rename one.")
