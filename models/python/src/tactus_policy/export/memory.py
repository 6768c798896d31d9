"""The kinds of memory that the daemon keeps for `remember`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tactus_policy.bank import steps_for_merges
from tactus_policy.export.limits import require, whole

MAX_TOKENS = 4096
# A reference shows this many of a bank's merges, or of a window's drops.
MERGES = 3


@dataclass(frozen=True)
class Carry:
    """The last step's `output` of `remember`, which has `shape`; zeros at the start."""

    output: str
    shape: tuple[int, ...]

    def manifest(self) -> dict[str, Any]:
        return {"kind": "carry", "output": self.output}


@dataclass(frozen=True)
class Cache:
    """Every earlier `output` of `remember`, which has `shape` (1, ...), as [rows, ...]."""

    output: str
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        require(
            tuple(self.shape[:1]) == (1,),
            f"the cache of `{self.output}` has the shape {self.shape}; give that of "
            "one row, (1, ...).",
        )

    def manifest(self) -> dict[str, Any]:
        return {"kind": "cache", "output": self.output}


@dataclass(frozen=True)
class Window:
    """The last `length` of `encode`'s `output` [1, width], as [length, width]."""

    output: str
    length: int

    def __post_init__(self) -> None:
        whole("a window's length", self.length, 1, MAX_TOKENS)

    def manifest(self) -> dict[str, Any]:
        return {"kind": "window", "output": self.output, "length": self.length}


@dataclass(frozen=True)
class Bank:
    """Earlier tokens `output` [1, width], consolidated as `tactus_policy.bank` has it.

    `summarise(tokens)` turns [group, width] into [1, width]. `width` is needed only
    where the token comes from `remember` and not from `encode`.
    """

    output: str
    short: int
    long: int
    group: int = 1
    summarise: Callable[..., Any] | None = None
    width: int | None = None

    def __post_init__(self) -> None:
        check_bank("a bank's ", self.short, self.long, self.group)

        both = self.short and self.long
        require(
            self.summarise or self.group == 1 or not both,
            f"a bank with a group of {self.group} needs `summarise`, a function from "
            "`tokens` [group, width] to one token [1, width].",
        )
        require(
            both or not self.summarise,
            "a bank summarises what goes from its short part to its long one, and "
            "this one lacks a part. Leave `summarise` out.",
        )

    def manifest(self) -> dict[str, Any]:
        sizes = {"short": self.short, "long": self.long, "group": self.group}
        return {"kind": "bank", "output": self.output, **sizes}


Memory = Carry | Cache | Window | Bank


def check_bank(prefix: str, short: int, long: int, group: int) -> None:
    whole(f"{prefix}short", short, 0, MAX_TOKENS)
    whole(f"{prefix}long", long, 0, MAX_TOKENS)
    whole(f"{prefix}short + long", short + long, 1, MAX_TOKENS)
    require(long != 1, f"{prefix}long is 1; a merge needs 2, or give 0.")
    whole(f"{prefix}group", group, 1, max(short, 1))


def steps_needed(memory: Memory) -> int:
    """The shortest reference in which `remember` reads what several merges left."""
    if isinstance(memory, Bank):
        return steps_for_merges(memory.short, memory.long, memory.group, MERGES) + 1
    return memory.length + MERGES if isinstance(memory, Window) else MERGES
