"""A bundle that was written before, opened to be run and written again."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from safetensors import safe_open

from tactus_policy import bundle
from tactus_policy.errors import InputError
from tactus_policy.export.example import Frames
from tactus_policy.export.function import IMAGE, Function, Tensors
from tactus_policy.export.language import Language
from tactus_policy.export.limits import check_interface, require
from tactus_policy.export.memory import Bank, Cache, Carry, Memory, Window
from tactus_policy.export.policy import Policy, summariser_roles
from tactus_policy.export.samplers import DDIM, DDPM, Direct, Euler
from tactus_policy.export.session import Session
from tactus_policy.interface import Interface

SAMPLERS: dict[str, Any] = {kind.kind: kind for kind in (Direct, Euler, DDPM, DDIM)}


@dataclass(frozen=True)
class Stored:
    folder: Path
    manifest: dict[str, Any]
    reference: Tensors
    instruction: str | None

    @classmethod
    def open(cls, folder: Path) -> Self:
        with _explained(folder):
            manifest = tomllib.loads((folder / bundle.MANIFEST).read_text("utf-8-sig"))
            require(
                manifest["format"] == bundle.FORMAT,
                f"{folder} has format {manifest['format']}, and this version reads "
                f"{bundle.FORMAT}. Upgrade tactus-policy.",
            )
            bundle.check_files(folder, manifest["files"])
            with safe_open(folder / manifest["reference"], "pt") as file:
                reference = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
                stored = cls(
                    folder, manifest, reference, file.metadata().get("instruction")
                )
            check_interface(stored.interface)
            require(
                stored.frames and {*stored.files.values()} <= manifest["files"].keys(),
                f"{folder} names a graph that is not among its files. Export it again.",
            )
            return stored

    @property
    def interface(self) -> Interface:
        manifest, action = self.manifest, self.manifest["action"]
        keys = ("names", "units", "offset", "scale")
        return Interface.from_dict(
            {
                **manifest["timing"],
                "cameras": manifest["cameras"],
                "state": {key: manifest["state"][key] for key in keys},
                "action": {key: action[key] for key in keys},
                "action_kind": action["kind"],
                "absolute": action.get("absolute", ()),
            }
        )

    @property
    def files(self) -> dict[str, str]:
        """Each graph's file, by its role."""
        entries = self.manifest.get("memory", [])
        banks = {e["input"]: e["summarise"] for e in entries if "summarise" in e}
        roles = summariser_roles(banks)
        return {
            **self.manifest["graphs"],
            **{roles[name]: banks[name] for name in banks},
        }

    @property
    def frames(self) -> Frames:
        names = [camera.name for camera in self.interface.cameras]
        images = {name: self.reference[IMAGE + name] for name in names}
        return Frames(images, self.reference["state"], {}, self.instruction)

    def policy(self, graphs: dict[str, Session]) -> Policy:
        """With these graphs as its functions."""
        with _explained(self.folder):
            return self._policy(graphs)

    def _policy(self, graphs: dict[str, Session]) -> Policy:
        manifest, timing = self.manifest, self.manifest["timing"]
        sampler = dict(manifest["sampler"])
        kind = SAMPLERS[sampler.pop("kind")]
        language = dict(manifest.get("language", {}))
        tokenizer = language.pop("tokenizer", None)
        return Policy(
            interface=self.interface,
            horizon=timing["horizon"],
            execute=timing["execute"],
            stride=timing.get("stride", 1),
            past=timing.get("past", 0),
            measures_time=timing.get("measures_time", True),
            sampler=kind(**({"clip": None} if kind in (DDPM, DDIM) else {}) | sampler),
            memory={
                entry["input"]: _memory(entry, graphs["remember"])
                for entry in manifest.get("memory", [])
            },
            language=Language(self.folder / tokenizer, **language)
            if tokenizer
            else None,
            functions={role: Function(role, graph) for role, graph in graphs.items()},
        )


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except (
        FileNotFoundError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
    ) as error:
        raise InputError(
            f"{folder} is not a whole bundle ({type(error).__name__}: {error}). "
            "Give a checkpoint, or a folder that `tactus verify` accepts."
        ) from error


def _memory(entry: dict[str, Any], remember: Session) -> Memory:
    output, shape = entry["output"], remember.shapes[entry["input"]]
    match entry["kind"]:
        case "carry":
            return Carry(output, shape)
        case "cache":
            return Cache(output, (1, *shape[1:]))
        case "window":
            return Window(output, entry["length"])
    sizes = entry["short"], entry["long"], entry.get("group", 1)
    # A rollout runs a summariser by its role, and asks only whether there is one.
    return Bank(output, *sizes, remember if "summarise" in entry else None, shape[1])
