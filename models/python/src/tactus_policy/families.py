"""What a family of policies gives, so that one set of commands serves them all."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tactus_policy.errors import InputError
from tactus_policy.training.recipe import Recipe

if TYPE_CHECKING:
    from torch import nn

    from tactus_policy.interface import Interface, Observations

# Each is a package whose module `family` holds `FAMILY`.
NAMES = ("recat", "memoact")

# A frozen dataclass of JSON values, tuples and such dataclasses, with the fields
# `backbone` and `horizon`.
ConfigT = TypeVar("ConfigT")
# A module that keeps its arguments as `config` and `interface`. Parameters that need
# no gradient when it is built count as pretrained: building it again restores them.
ModelT = TypeVar("ModelT", bound="nn.Module")


@dataclass(frozen=True)
class Preset(Generic[ConfigT]):
    config: ConfigT
    recipe: Recipe
    # Width and height, for data that is not prepared yet.
    image_size: tuple[int, int]
    # The steps of memory in the reference episode.
    reference_steps: int = 24


@dataclass(frozen=True, kw_only=True)
class Family(Generic[ConfigT, ModelT]):
    presets: Mapping[str, Preset[ConfigT]]
    # The inverse of `asdict`, after a trip through JSON.
    read_config: Callable[[dict[str, Any]], ConfigT]
    model: Callable[[ConfigT, "Interface"], ModelT]
    # From the model and the width of an example's `scene`, 0 for none: a module that
    # holds the model, and maps `list[TrainingExample]` to the losses "action" and perhaps
    # "scene". It runs in eval mode, and draws its noise from PyTorch's global generator.
    objective: Callable[[ModelT, int], "nn.Module"]
    # For `init`: fills weights that start at zero, which would hide faults.
    seed: Callable[[ModelT], None]
    # Takes one observation for each step of memory, the folder and the policy's name.
    export: Callable[[ModelT, "Observations", Path, str], None]
    # Ticks from one step of memory to the next.
    stride: Callable[[ConfigT], int] = lambda config: 1
    reads_language: Callable[[ConfigT], bool] = lambda config: False
    # The configuration for a model that is to learn these instructions.
    with_instructions: Callable[[ConfigT, list[str]], ConfigT] = lambda config, _: (
        config
    )
    # Raises `InputError` for an instruction that a model with language cannot read.
    check_instruction: Callable[[ModelT, str], object] = lambda model, text: None
    # The settings that ask for something and have no effect, each with the reason.
    idle_settings: Callable[[ConfigT], Mapping[str, str]] = lambda config: {}
    # The settings that `export --set` may change, as training does not rest on them.
    adjustable: tuple[str, ...] = ("backbone",)

    def build(
        self, config: ConfigT, interface: "Interface", texts: list[str]
    ) -> ModelT:
        """A new model. If it reads language, it can read each of the instructions."""
        model = self.model(self.with_instructions(config, texts), interface)
        if self.reads_language(config):
            for text in texts:
                self.check_instruction(model, text)
        return model


def find(name: str) -> Family[Any, Any]:
    if name not in NAMES:
        raise InputError(
            f"there is no policy {name}; this version has {', '.join(NAMES)}."
        )
    family: Family[Any, Any] = import_module(f"tactus_policy.{name}.family").FAMILY
    return family
