"""MemoAct as the commands see it."""

from tactus_policy.families import Family, Preset
from tactus_policy.memoact.config import PRESETS, Config
from tactus_policy.memoact.export import export
from tactus_policy.memoact.model import MemoAct
from tactus_policy.memoact.objective import Objective
from tactus_policy.training.recipe import Recipe

SMALL_RECIPE = Recipe(
    steps=3000, ticks_per_episode=None, scene_weight=0.05, action_scaling="range"
)
PAPER_RECIPE = Recipe(
    steps=30_000,
    optimiser="adamw",
    learning_rate=1e-4,
    weight_decay=1e-6,
    warm_up_steps=500,
    episodes_per_step=1,
    ticks_per_episode=None,
    decision_share=0.0,
    scene_weight=0.0,
    action_scaling="range",
)
# The default bank merges for the third time at its 37th token, and the next step
# reads the result.
REFERENCE_STEPS = 38

FAMILY = Family(
    presets={
        "tiny": Preset(PRESETS["tiny"], SMALL_RECIPE, (32, 24), REFERENCE_STEPS),
        "demo": Preset(PRESETS["demo"], SMALL_RECIPE, (64, 48), REFERENCE_STEPS),
        "paper": Preset(PRESETS["paper"], PAPER_RECIPE, (224, 224), REFERENCE_STEPS),
    },
    read_config=Config.from_dict,
    model=MemoAct,
    objective=Objective,
    # No weight starts at zero.
    seed=lambda model: None,
    export=export,
    stride=lambda config: config.stride,
    adjustable=(
        "backbone",
        "execute",
        "measures_time",
        "sampler.kind",
        "sampler.steps",
    ),
)
