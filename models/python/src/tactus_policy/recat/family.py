"""ReCAT as the commands see it."""

from pathlib import Path

from tactus_policy.families import Family, Preset
from tactus_policy.interface import Observations
from tactus_policy.recat.config import PRESETS, Config
from tactus_policy.recat.language import WORDS, with_words_of
from tactus_policy.recat.model import ReCAT
from tactus_policy.recat.objective import Objective
from tactus_policy.training.recipe import Recipe

PAPER_RECIPE = Recipe(
    steps=30_000,
    optimiser="adamw",
    learning_rate=1e-4,
    warm_up_steps=500,
    ticks_per_episode=16,
    decision_share=0.0,
    scene_weight=0.0,
)


def _seed(model: ReCAT) -> None:
    # At zero, adaLN would shut the decoder's blocks off and hide any fault in them.
    model.decoder.ada_ln.weight.normal_(std=model.config.time_width**-0.5)
    model.decoder.ada_ln.bias.normal_(std=0.3)
    model.decoder.head.weight.normal_(std=0.4 * model.config.width**-0.5)
    if model.config.memory_read == "adaln":
        model.decoder.read_memory.weight.normal_(std=0.3 * model.config.width**-0.5)
    # An adapter's second matrix starts at zero too.
    for name, weight in model.named_parameters():
        if ".lora_B." in name:
            weight.normal_(std=0.01)


def _check_instruction(model: ReCAT, instruction: str) -> None:
    assert model.instructor is not None
    model.instructor.tokenise([instruction])


def _idle_settings(config: Config) -> dict[str, str]:
    idle = {}
    if config.vision_lora_rank and config.backbone == "conv":
        idle["vision_lora_rank"] = "the conv backbone trains whole, without adapters"
    if config.text_lora_rank and config.text_encoder is None:
        idle["text_lora_rank"] = "there is no text_encoder"
    if config.text_lora_rank and config.text_encoder == WORDS:
        idle["text_lora_rank"] = "`words` trains whole, without adapters"
    if config.vocabulary and config.text_encoder != WORDS:
        idle["vocabulary"] = "the text_encoder is not `words`"
    return idle


def _export(model: ReCAT, sample: Observations, destination: Path, name: str) -> None:
    # The ONNX tools take seconds to import, which training need not pay.
    from tactus_policy.recat.export import export

    export(model, sample, destination, name)


FAMILY = Family(
    presets={
        "tiny": Preset(PRESETS["tiny"], Recipe(), image_size=(32, 24)),
        "demo": Preset(PRESETS["demo"], Recipe(), image_size=(64, 48)),
        "paper": Preset(PRESETS["paper"], PAPER_RECIPE, image_size=(224, 224)),
    },
    read_config=Config.from_dict,
    model=ReCAT,
    objective=Objective,
    seed=_seed,
    export=_export,
    reads_language=lambda config: config.text_encoder is not None,
    with_instructions=with_words_of,
    check_instruction=_check_instruction,
    idle_settings=_idle_settings,
    adjustable=("backbone", "text_encoder", "sampler_steps", "execute"),
)
