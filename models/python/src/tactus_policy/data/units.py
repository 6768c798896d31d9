"""Units as a user states them, and their conversion to the rig's rad and m."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from tactus_policy.errors import InputError

EXAMPLE = "deg,gripper=0..100:0..0.08m"

_NUMBER = r"(-?\d+(?:\.\d+)?)"
_RANGE = rf"{_NUMBER}\.\.{_NUMBER}"


@dataclass(frozen=True)
class Unit:
    """A value is `zero + gain * value` on the rig."""

    on_rig: str
    gain: float
    zero: float = 0.0


NAMED = {
    "rad": Unit("rad", 1.0),
    "deg": Unit("rad", math.pi / 180),
    "m": Unit("m", 1.0),
    "mm": Unit("m", 1e-3),
    "none": Unit("1", 1.0),
}


def assign(option: str, text: str | None, joints: Sequence[str]) -> dict[str, Unit]:
    """The unit of each joint, from `[JOINT=]UNIT,...`. A bare unit is for the rest."""
    given: dict[str, Unit] = {}
    for entry in text.split(",") if text else ():
        joint, _, unit = entry.strip().rpartition("=")
        if joint and joint not in joints:
            raise InputError(
                f"{option} names {joint}, which is no joint. "
                f"The joints are {', '.join(joints)}."
            )
        if joint in given:
            raise InputError(
                f"{option} gives {joint or 'the joints'} two units. "
                f"Give one for all and name the exceptions, as in {EXAMPLE}."
            )
        given[joint] = _parse(option, unit)

    if missing := [name for name in joints if name not in given and "" not in given]:
        raise InputError(
            f"LeRobot does not record the unit of {', '.join(missing)}. "
            f"Give {option}, such as rad,gripper=m or {EXAMPLE}."
        )
    return {name: given[name if name in given else ""] for name in joints}


def _parse(option: str, text: str) -> Unit:
    if text in NAMED:
        return NAMED[text]

    if match := re.fullmatch(rf"{_RANGE}:{_RANGE}({'|'.join(NAMED)})", text):
        low, high, rig_low, rig_high = map(float, match.groups()[:4])
        if low != high and rig_low != rig_high:
            unit, gain = NAMED[match[5]], (rig_high - rig_low) / (high - low)
            zero = rig_low - gain * low
            return Unit(unit.on_rig, unit.gain * gain, unit.gain * zero)
    raise InputError(
        f"{option} has `{text}`, which is no unit. Give rad, deg, m, mm or none, or two "
        "different values and what they are on the rig, as in 0..100:0..0.08m."
    )
