"""The settings of a MemoAct model, and the presets."""

from dataclasses import dataclass
from typing import Any, Self

from tactus_policy.export.limits import check_timing, one_of, require
from tactus_policy.export.memory import check_bank
from tactus_policy.export.samplers import DDIM, DDPM, check_start

MEMORY_KINDS = ("memoact", "fifo", "merge", "none")
SAMPLERS: dict[str, type[DDPM | DDIM]] = {"ddpm": DDPM, "ddim": DDIM}
PREDICTIONS = ("epsilon", "sample")
LOSSES = ("mse", "huber")
SCHEDULE = "squaredcos_cap_v2"


@dataclass(frozen=True)
class MemoryConfig:
    # The baselines `fifo` (SAMP) and `merge` (MVMP) keep short + long tokens too.
    kind: str = "memoact"
    short: int = 6
    long: int = 8
    # How many of the short bank's oldest tokens become one summary.
    group: int = 3
    heads: int = 4
    ffn_factor: int = 4
    # The depth of the encoder that summarises, and of the one that reads the bank.
    summary_layers: int = 1
    temporal_layers: int = 1

    def __post_init__(self) -> None:
        one_of("memory.kind", self.kind, MEMORY_KINDS)
        _positive("memory.", self, "short", "heads", "ffn_factor", "summary_layers")
        check_bank("memory.", self.short, self.long, self.group)
        require(
            self.temporal_layers >= 0,
            f"memory.temporal_layers is {self.temporal_layers}. Give 0 or more.",
        )
        require(
            self.kind != "merge" or self.short + self.long >= 2,
            "a merge-only bank needs room for two tokens. Raise memory.long.",
        )

    @property
    def capacities(self) -> tuple[int, int, int]:
        """The bank's short, long and group."""
        if self.kind == "fifo":
            return self.short + self.long, 0, 1
        if self.kind == "merge":
            return 0, self.short + self.long, 1
        return self.short, self.long, self.group


@dataclass(frozen=True)
class UNetConfig:
    widths: tuple[int, ...] = (512, 1024, 2048)
    kernel: int = 5
    groups: int = 8
    time_width: int = 128

    def __post_init__(self) -> None:
        _positive("unet.", self, "kernel", "groups")
        require(
            len(self.widths) > 0
            and all(width > 0 and width % self.groups == 0 for width in self.widths),
            f"unet.widths is {self.widths}. Give multiples of unet.groups, {self.groups}.",
        )
        require(
            self.kernel % 2 == 1, f"unet.kernel is {self.kernel}. Give an odd number."
        )
        require(
            self.time_width >= 4 and self.time_width % 2 == 0,
            f"unet.time_width is {self.time_width}. Give an even number from 4.",
        )


@dataclass(frozen=True)
class SamplerConfig:
    kind: str = "ddpm"
    steps: int = 100
    train_steps: int = 100
    prediction: str = "epsilon"

    def __post_init__(self) -> None:
        one_of("sampler.kind", self.kind, SAMPLERS)
        one_of("sampler.prediction", self.prediction, PREDICTIONS)
        self.build()
        check_start("sampler.steps", self.steps, self.train_steps)

    def build(self, clip: float = 1.0) -> DDPM | DDIM:
        return SAMPLERS[self.kind](
            steps=self.steps,
            train_steps=self.train_steps,
            schedule=SCHEDULE,
            prediction=self.prediction,
            clip=clip,
        )


@dataclass(frozen=True)
class Config:
    # "conv", or the hub name or folder of a DINOv2 model.
    backbone: str
    width: int
    ffn_width: int
    readout_heads: int
    readout_head_width: int
    memory: MemoryConfig
    unet: UNetConfig
    sampler: SamplerConfig
    horizon: int
    execute: int
    # Ticks from one step of the memory to the next, in training and on the robot.
    stride: int
    conv_channels: tuple[int, ...] = (16, 32, 64)
    # True for a task that times a wait, which the `wait` cadence would stretch.
    measures_time: bool = False
    loss: str = "mse"
    # The share of training steps that see an empty bank.
    memory_dropout: float = 0.0

    def __post_init__(self) -> None:
        _positive("", self, "width", "ffn_width", "readout_heads", "readout_head_width")
        check_timing(
            self.horizon,
            self.execute,
            stride=self.stride,
            measures_time=self.measures_time,
        )
        one_of("loss", self.loss, LOSSES)
        require(
            min(self.conv_channels, default=0) >= 1,
            f"conv_channels is {self.conv_channels}. Give one or more positive widths.",
        )
        multiple = 2 ** (len(self.unet.widths) - 1)
        require(
            self.horizon % multiple == 0,
            f"horizon is {self.horizon}, but the UNet halves it at each level. "
            f"Give a multiple of {multiple}.",
        )
        require(
            0 <= self.memory_dropout < 1,
            f"memory_dropout is {self.memory_dropout}. Give a share from 0 to below 1.",
        )

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        unet = fields["unet"] | {"widths": tuple(fields["unet"]["widths"])}
        nested: dict[str, Any] = {
            "memory": MemoryConfig(**fields["memory"]),
            "unet": UNetConfig(**unet),
            "sampler": SamplerConfig(**fields["sampler"]),
            "conv_channels": tuple(fields["conv_channels"]),
        }
        return cls(**fields | nested)


def _positive(prefix: str, config: object, *names: str) -> None:
    for name in names:
        value = getattr(config, name)
        require(value >= 1, f"{prefix}{name} is {value}. Give 1 or more.")


PRESETS = {
    "tiny": Config(
        backbone="conv",
        width=16,
        ffn_width=32,
        readout_heads=2,
        readout_head_width=8,
        memory=MemoryConfig(heads=2, ffn_factor=2),
        unet=UNetConfig(widths=(8, 16), kernel=3, groups=2, time_width=8),
        sampler=SamplerConfig(steps=4, train_steps=20),
        horizon=8,
        execute=4,
        stride=2,
        conv_channels=(4, 8),
    ),
    "demo": Config(
        backbone="conv",
        width=64,
        ffn_width=128,
        readout_heads=16,
        readout_head_width=16,
        memory=MemoryConfig(ffn_factor=2),
        unet=UNetConfig(widths=(32, 64), kernel=3, groups=2, time_width=8),
        sampler=SamplerConfig(steps=10, train_steps=10, prediction="sample"),
        horizon=8,
        execute=4,
        stride=4,
        loss="huber",
        memory_dropout=0.2,
    ),
    "paper": Config(
        backbone="facebook/dinov2-base",
        width=768,
        ffn_width=3072,
        readout_heads=12,
        readout_head_width=64,
        memory=MemoryConfig(heads=12, summary_layers=2, temporal_layers=2),
        unet=UNetConfig(),
        sampler=SamplerConfig(),
        horizon=16,
        execute=8,
        stride=8,
    ),
}
