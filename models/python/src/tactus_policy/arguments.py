"""The types of the command line's values. Each refuses what is out of range."""

import math
import re
from argparse import ArgumentTypeError

ACTION_KINDS = ("absolute", "relative", "delta", "velocity")
# By precision: the back ends that it can be tested on, the default first.
BACKENDS = {
    "f32": (),
    "bf16": ("openvino", "tensorrt"),
    "fp16": ("cuda", "tensorrt", "openvino", "cpu"),
    "int8": ("cpu",),
}
PRECISIONS = tuple(BACKENDS)
# By unit: how far reduced precision may move a joint target, unless the user says.
BOUNDS = {"rad": 0.01, "m": 0.003}
# The most that a bundle allows.
LONGEST_SIDE = 8192
LONGEST_EPISODE = 1_000_000


def count(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError(f"{text} is too small; give 1 or more")
    return int(text)


def ticks(text: str) -> int:
    if count(text) > LONGEST_EPISODE:
        raise ArgumentTypeError(f"{text} is too large; give at most {LONGEST_EPISODE}")
    return int(text)


def seed(text: str) -> int:
    if not 0 <= int(text) < 2**64:
        raise ArgumentTypeError(f"{text} is out of range; give 0 to 2^64 - 1")
    return int(text)


def amount(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise ArgumentTypeError(f"{text} is out of range; give a finite 0 or more")
    return float(text)


def size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)x(\d+)", text)
    if match is None or not all(0 < int(s) <= LONGEST_SIDE for s in match.groups()):
        raise ArgumentTypeError(
            f"{text} is no size; give WIDTHxHEIGHT, each from 1 to {LONGEST_SIDE}"
        )
    return int(match[1]), int(match[2])


def names(text: str) -> tuple[str, ...]:
    parts = tuple(part.strip() for part in text.split(","))
    if not all(parts):
        raise ArgumentTypeError(f"'{text}' has an empty entry; give A,B,C")
    return parts


def joints(text: str) -> tuple[str, ...]:
    return () if text == "none" else names(text)


def setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise ArgumentTypeError(f"'{text}' sets nothing; give KEY=VALUE")
    return key, value


def instruction(text: str) -> str:
    if not text.strip():
        raise ArgumentTypeError("it is empty; say what the robot is to do")
    return text
