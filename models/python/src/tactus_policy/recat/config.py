"""The sizes and variants of a ReCAT model, and the presets."""

from dataclasses import dataclass, fields
from typing import Any, Literal, Self

from tactus_policy.errors import InputError
from tactus_policy.export.limits import check_timing
from tactus_policy.export.samplers import Euler

MAY_BE_ZERO = {"global_queries", "vision_lora_rank", "text_lora_rank"}
# The bundle format's limit.
LONGEST_INSTRUCTION = 512


@dataclass(frozen=True)
class StackConfig:
    """A stack of recurrent and attention layers."""

    expand: int
    head_width: int
    state_width: int
    scan_chunk: int
    layers: str = "MMMAMM"  # a letter for each: M is recurrent and A is attention


@dataclass(frozen=True)
class MemoryConfig(StackConfig):
    """The stack over time, whose recurrent layers may follow another rule."""

    rule: Literal["mamba2", "mamba3", "gdn2"] = "mamba2"
    # The function that gives Mamba-3's decay rate. Its makers have used both.
    mamba3_rate: Literal["softplus", "heavy_tail"] = "softplus"


@dataclass(frozen=True)
class Config:
    # "conv", or the hub name or folder of a DINOv2 model.
    backbone: str
    width: int
    heads: int
    ffn_width: int
    global_queries: int
    windows: tuple[int, int]  # across, down; each has one query
    encoder: StackConfig
    memory: MemoryConfig
    time_width: int
    conv_channels: tuple[int, ...] = (16, 32, 64)
    decoder_blocks: int = 4
    memory_read: Literal["every_block", "late", "adaln"] = "every_block"
    horizon: int = 16
    execute: int = 4
    sampler_steps: int = 4
    # "words", or the hub name or folder of a T5 model. With none, the policy takes no
    # instruction.
    text_encoder: str | None = None
    # What "words" knows. Training adds the words of its instructions.
    vocabulary: tuple[str, ...] | None = None
    instruction_length: int = 32  # in tokens
    # Rank 0 leaves a pretrained model without adapters.
    vision_lora_rank: int = 0
    text_lora_rank: int = 0

    def __post_init__(self) -> None:
        _check_counts(self, "")
        for name, stack in (("encoder", self.encoder), ("memory", self.memory)):
            _check_counts(stack, f"{name}.")
            if not stack.layers or set(stack.layers) - set("MA"):
                raise InputError(
                    f"{name}.layers is {stack.layers!r}; give a letter for each layer, "
                    "M for recurrent and A for attention, such as MMMAMM."
                )
            inner = self.width * stack.expand
            if inner % stack.head_width:
                raise InputError(
                    f"{name}.head_width is {stack.head_width}; give a divisor of "
                    f"{inner}, which is width times {name}.expand."
                )

        # What export would refuse is refused before training.
        check_timing(self.horizon, self.execute, measures_time=True)
        Euler(self.sampler_steps)

        demands = {
            "heads": (self.width % self.heads == 0, f"a divisor of {self.width}"),
            "time_width": (self.time_width % 2 == 0, "an even number"),
            "conv_channels": (len(self.conv_channels) > 0, "one width or more"),
            "instruction_length": (
                self.instruction_length <= LONGEST_INSTRUCTION,
                f"at most {LONGEST_INSTRUCTION}",
            ),
        }
        for name, (met, wanted) in demands.items():
            if not met:
                raise InputError(f"{name} is {getattr(self, name)}; give {wanted}.")
        if self.memory.rule == "mamba3" and self.memory.state_width < 4:
            raise InputError(
                f"memory.state_width is {self.memory.state_width}; give 4 or more, so "
                "that Mamba-3 has a pair of channels to rotate."
            )

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        nested: dict[str, Any] = {
            "windows": tuple(fields["windows"]),
            "conv_channels": tuple(fields["conv_channels"]),
            "vocabulary": tuple(fields.get("vocabulary") or ()) or None,
            "encoder": StackConfig(**fields["encoder"]),
            "memory": MemoryConfig(**fields["memory"]),
        }
        return cls(**fields | nested)


def _check_counts(config: Config | StackConfig, prefix: str) -> None:
    for field in fields(config):
        value = getattr(config, field.name)
        least = 0 if field.name in MAY_BE_ZERO else 1
        counts = value if isinstance(value, tuple) else (value,)
        if any(isinstance(count, int) and count < least for count in counts):
            raise InputError(f"{prefix}{field.name} is {value}; give {least} or more.")


PRESETS = {
    "tiny": Config(
        backbone="conv",
        width=16,
        heads=2,
        ffn_width=32,
        global_queries=1,
        windows=(2, 1),
        encoder=StackConfig(expand=1, head_width=8, state_width=4, scan_chunk=32),
        memory=MemoryConfig(expand=2, head_width=8, state_width=8, scan_chunk=32),
        time_width=8,
        conv_channels=(4, 8),
    ),
    "demo": Config(
        backbone="conv",
        width=64,
        heads=4,
        ffn_width=128,
        global_queries=1,
        windows=(2, 1),
        encoder=StackConfig(expand=1, head_width=32, state_width=8, scan_chunk=32),
        memory=MemoryConfig(expand=2, head_width=32, state_width=16, scan_chunk=32),
        time_width=16,
    ),
    "paper": Config(
        backbone="facebook/dinov2-base",
        width=768,
        heads=12,
        ffn_width=3072,
        global_queries=16,
        windows=(8, 8),
        encoder=StackConfig(expand=2, head_width=64, state_width=128, scan_chunk=256),
        memory=MemoryConfig(expand=2, head_width=64, state_width=128, scan_chunk=64),
        time_width=256,
        text_encoder="google-t5/t5-base",
        vision_lora_rank=16,
        text_lora_rank=8,
    ),
}
