"""The family, model and recipe that a command line asks for."""

from argparse import Namespace
from dataclasses import dataclass
from typing import Any

from tactus_policy import families, settings
from tactus_policy.errors import InputError
from tactus_policy.families import Family
from tactus_policy.training.recipe import Recipe

RECIPE = "recipe."
# Options that are short for --set.
SHORTHANDS = {
    "backbone": "backbone",
    "seed": "recipe.seed",
    "steps": "recipe.steps",
    "learning_rate": "recipe.learning_rate",
    "scene_weight": "recipe.scene_weight",
}


@dataclass(frozen=True)
class Choice:
    policy: str
    family: Family[Any, Any]
    config: Any
    recipe: Recipe
    image_size: tuple[int, int]
    reference_steps: int

    @property
    def stride(self) -> int:
        return self.family.stride(self.config)

    @property
    def reads_language(self) -> bool:
        return self.family.reads_language(self.config)


def choose(options: Namespace) -> Choice:
    family = families.find(options.policy)
    if options.preset not in family.presets:
        raise InputError(
            f"argument --preset: {options.policy} has no preset {options.preset}. "
            f"Give one of {', '.join(family.presets)}."
        )
    preset = family.presets[options.preset]

    texts = dict(options.set)
    for option, key in SHORTHANDS.items():
        if (value := getattr(options, option, None)) is not None:
            texts[key] = str(value)
    of_recipe = {key: text for key, text in texts.items() if key.startswith(RECIPE)}
    of_model = {key: text for key, text in texts.items() if key not in of_recipe}

    choice = Choice(
        options.policy,
        family,
        settings.change(preset.config, of_model),
        settings.change(preset.recipe, of_recipe, RECIPE),
        options.image_size or preset.image_size,
        options.reference_steps or preset.reference_steps,
    )
    # A preset's own are let pass, so that one option can take a part out of it.
    for key, reason in family.idle_settings(choice.config).items():
        if key in of_model:
            raise InputError(f"{key} has no effect, as {reason}. Leave it out.")
    if options.instruction and not choice.reads_language:
        raise InputError(
            f"this {options.policy} model reads no instruction. Leave --instruction "
            "out, or choose a model with language."
        )
    return choice
