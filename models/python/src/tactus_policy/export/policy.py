"""A policy as `write_bundle` was given it, and what the manifest says of it."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from tactus_policy.export import limits, samplers
from tactus_policy.export.function import Function
from tactus_policy.export.language import Language
from tactus_policy.export.limits import require
from tactus_policy.export.memory import Bank, Memory, Window
from tactus_policy.export.samplers import Sampler
from tactus_policy.interface import Channels, Interface

# In the order in which they run.
ROLES = ("instruct", "encode", "remember", "time", "condition", "denoise")


@dataclass(frozen=True)
class Policy:
    interface: Interface
    horizon: int
    execute: int
    stride: int
    past: int
    measures_time: bool
    sampler: Sampler
    memory: Mapping[str, Memory]
    language: Language | None
    # By role, which is also the stem of the graph's file.
    functions: dict[str, Function]

    def __post_init__(self) -> None:
        limits.check_interface(self.interface)
        limits.check_timing(
            self.horizon,
            self.execute,
            measures_time=self.measures_time,
            stride=self.stride,
            past=self.past,
        )

        require(
            not self.memory or "remember" in self.functions,
            "`memory` feeds `remember`, which is missing. Give that function.",
        )
        require(
            ("instruct" in self.functions) == (self.language is not None),
            "`instruct` and `language` go together. Give both or neither.",
        )
        require(
            self.sampler.draws or "time" not in self.functions,
            "the Direct sampler has no time. Leave `time` out.",
        )

    @property
    def chunk_shape(self) -> tuple[int, int, int]:
        return 1, self.past + self.horizon, len(self.interface.action.names)

    @property
    def max_memory_steps(self) -> int:
        return -(-self.interface.max_steps // self.stride)

    @property
    def looks(self) -> int | None:
        """The steps before a plan that it depends on, if those are not all."""
        kinds = self.memory.values()
        if not all(isinstance(kind, Window) for kind in kinds):
            return None
        reach = max(
            (kind.length for kind in kinds if isinstance(kind, Window)), default=1
        )
        return reach if reach < self.execute // self.stride else None

    def manifest(self) -> dict[str, Any]:
        """All of policy.toml that does not depend on the files."""
        interface = self.interface
        timing = {
            "rate_hz": float(interface.rate_hz),
            "horizon": self.horizon,
            "execute": self.execute,
            "max_steps": interface.max_steps,
            **_unless("stride", self.stride, 1),
            **_unless("looks", self.looks, None),
            **_unless("past", self.past, 0),
            **_unless("measures_time", bool(self.measures_time), True),
        }
        action = {
            "kind": interface.action_kind,
            **_unless("absolute", list(interface.absolute), []),
            **_channels(interface.action),
        }
        return {
            "timing": timing,
            "state": _channels(interface.state),
            "action": action,
            "cameras": [asdict(camera) for camera in interface.cameras],
            "graphs": {
                role: f"{role}.onnx" for role in ROLES if role in self.functions
            },
            **({"language": self.language.manifest()} if self.language else {}),
            "memory": [self._memory_entry(name) for name in self.memory],
            "sampler": samplers.manifest(self.sampler),
        }

    def _memory_entry(self, name: str) -> dict[str, Any]:
        entry = {"input": name, **self.memory[name].manifest()}
        if role := summarisers(self.memory).get(name):
            entry["summarise"] = f"{role}.onnx"
        return entry


def summarisers(memory: Mapping[str, Memory]) -> dict[str, str]:
    """For each bank that has one, the role of its `summarise`."""
    return summariser_roles(
        name
        for name, kind in memory.items()
        if isinstance(kind, Bank) and kind.summarise
    )


def summariser_roles(names: Iterable[str]) -> dict[str, str]:
    return {
        name: f"summarise{number}" if number > 1 else "summarise"
        for number, name in enumerate(names, 1)
    }


def _channels(channels: Channels) -> dict[str, Any]:
    return {
        "names": list(channels.names),
        "units": list(channels.units),
        # They may be NumPy's or PyTorch's numbers, which TOML does not know.
        "offset": [float(value) for value in channels.offset],
        "scale": [float(value) for value in channels.scale],
    }


def _unless(key: str, value: Any, default: Any) -> dict[str, Any]:
    return {} if value == default else {key: value}
