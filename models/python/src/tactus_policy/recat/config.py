"""The sizes of a ReCAT model, and the presets."""

from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class StackConfig:
    """A stack of Mamba-2 and attention layers."""

    expand: int
    head_width: int
    state_width: int
    scan_chunk: int
    layers: str = "MMMAMM"  # M is Mamba-2 and A is attention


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
    memory: StackConfig
    time_width: int
    conv_channels: tuple[int, ...] = (16, 32, 64)
    decoder_blocks: int = 4
    horizon: int = 16
    execute: int = 4
    sampler_steps: int = 4

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        nested: dict[str, Any] = {
            "windows": tuple(fields["windows"]),
            "conv_channels": tuple(fields["conv_channels"]),
            "encoder": StackConfig(**fields["encoder"]),
            "memory": StackConfig(**fields["memory"]),
        }
        return cls(**fields | nested)


PRESETS = {
    "tiny": Config(
        backbone="conv",
        width=16,
        heads=2,
        ffn_width=32,
        global_queries=1,
        windows=(2, 1),
        encoder=StackConfig(expand=1, head_width=8, state_width=4, scan_chunk=32),
        memory=StackConfig(expand=2, head_width=8, state_width=8, scan_chunk=32),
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
        memory=StackConfig(expand=2, head_width=32, state_width=16, scan_chunk=32),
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
        memory=StackConfig(expand=2, head_width=64, state_width=128, scan_chunk=64),
        time_width=256,
    ),
}
