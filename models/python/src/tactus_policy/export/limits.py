"""Refuses, before any work is done, the settings that the daemon would refuse."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

from tactus_policy.arguments import ACTION_KINDS
from tactus_policy.errors import InputError
from tactus_policy.interface import Camera, Channels, Interface

MAX_STEPS = 1_000_000
MAX_IMAGE_SIDE = 8192
MAX_ELEMENTS = 1 << 30
UNITS = ("rad", "m")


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


def check_interface(interface: Interface) -> None:
    within("rate_hz", interface.rate_hz, 0.1, 200)
    whole("max_steps", interface.max_steps, 1, MAX_STEPS)
    _check_channels("state", interface.state)
    _check_channels("action", interface.action)

    one_of("action_kind", interface.action_kind, ACTION_KINDS)
    for joint in interface.absolute:
        one_of("a joint in `absolute`", joint, interface.action.names)

    _check_names("cameras", [camera.name for camera in interface.cameras])
    for camera in interface.cameras:
        check_camera(camera)


def check_camera(camera: Camera) -> None:
    for side in (*camera.source, *camera.size):
        whole(f"a side of camera `{camera.name}`", side, 1, MAX_IMAGE_SIDE)

    for value in camera.crop:
        whole(f"a value in the crop of `{camera.name}`", value, 0, MAX_IMAGE_SIDE)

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

    for name, unit, offset, scale in zip(
        channels.names, channels.units, channels.offset, channels.scale, strict=True
    ):
        one_of(f"{table}.units of {name}", unit, UNITS)
        require(
            math.isfinite(offset),
            f"{table}.offset of {name} is {offset}; it must be finite.",
        )
        positive(f"{table}.scale of {name}", scale)


def _check_names(field: str, names: Collection[str]) -> None:
    require(names, f"{field} is empty; give at least one.")
    for name, count in Counter(names).items():
        require(count == 1, f"`{name}` stands twice in {field}; rename one.")
