"""How a denoiser becomes a chunk of actions. DDPM and DDIM are `diffusers`' own."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from tactus_policy.export.limits import one_of, positive, require, whole, within

SCHEDULES = ("squaredcos_cap_v2", "linear", "scaled_linear")
PREDICTIONS = ("epsilon", "sample", "v_prediction")
# The least share of the training's noise levels that lie below a sampler's first.
LOWEST_START = 0.75

# From `x` and `time`, where the sampler has them, to the denoiser's output.
Denoiser = Callable[[dict[str, Tensor]], Tensor]


@dataclass(frozen=True)
class Noise:
    """A plan's draws. `first` stands in for the first, as a stored reference has it."""

    shape: tuple[int, ...]
    seed: int
    first: Tensor | None = None

    def begin(self) -> tuple[Tensor, torch.Generator]:
        generator = _generator(self.seed)
        x = torch.randn(self.shape, generator=generator)
        return x if self.first is None else self.first.view_as(x), generator


@dataclass(frozen=True)
class Direct:
    """`denoise` gives the chunk in one run, with no `x` and no `time`."""

    kind: ClassVar[str] = "direct"
    output: ClassVar[str] = "actions"
    steps: ClassVar[int] = 1
    draws: ClassVar[int] = 0

    def sample(self, denoise: Denoiser, noise: Noise) -> Tensor:
        return denoise({})


@dataclass(frozen=True)
class Euler:
    """Flow matching. `noise_time` is the time of pure noise; `clamp` bounds the result."""

    steps: int
    noise_time: int = 0
    clamp: float | None = None

    kind: ClassVar[str] = "euler"
    output: ClassVar[str] = "velocity"
    draws: ClassVar[int] = 1

    def __post_init__(self) -> None:
        whole("Euler's steps", self.steps, 1, 1000)
        whole("Euler's noise_time", self.noise_time, 0, 1)
        positive("Euler's clamp", self.clamp)

    def sample(self, denoise: Denoiser, noise: Noise) -> Tensor:
        x, _ = noise.begin()
        size = (1 - 2 * self.noise_time) / self.steps
        for step in range(self.steps):
            time = torch.tensor([self.noise_time + step * size])
            x = x + size * denoise({"x": x, "time": time})
        return x.clamp(-self.clamp, self.clamp) if self.clamp else x


@dataclass(frozen=True)
class _Diffusion:
    steps: int = 100
    train_steps: int = 100
    schedule: str = "squaredcos_cap_v2"
    betas: tuple[float, float] = (0.0001, 0.02)
    prediction: str = "epsilon"
    clip: float | None = 1.0

    output: ClassVar[str] = "prediction"

    def __post_init__(self) -> None:
        whole("train_steps", self.train_steps, 1, 10_000)
        whole("the sampler's steps", self.steps, 1, self.train_steps)
        one_of("schedule", self.schedule, SCHEDULES)
        one_of("prediction", self.prediction, PREDICTIONS)
        positive("clip", self.clip)
        require(
            0 < self.betas[0] <= self.betas[1] < 1,
            f"betas are {self.betas}; they must rise, and lie between 0 and 1.",
        )

    def _run(
        self,
        kind: Any,
        denoise: Denoiser,
        noise: Noise,
        **options: float,
    ) -> Tensor:
        scheduler = kind(
            num_train_timesteps=self.train_steps,
            beta_schedule=self.schedule,
            beta_start=self.betas[0],
            beta_end=self.betas[1],
            prediction_type=self.prediction,
            clip_sample=self.clip is not None,
            clip_sample_range=self.clip,
        )
        scheduler.set_timesteps(self.steps)

        x, generator = noise.begin()
        for step in scheduler.timesteps:
            prediction = denoise({"x": x, "time": step[None].float()})
            result = scheduler.step(prediction, step, x, generator=generator, **options)
            x = result.prev_sample
        return x


@dataclass(frozen=True)
class DDPM(_Diffusion):
    """`diffusers.DDPMScheduler`. `clip` is its `clip_sample_range`, or None for none."""

    kind: ClassVar[str] = "ddpm"

    @property
    def draws(self) -> int:
        return self.steps

    def sample(self, denoise: Denoiser, noise: Noise) -> Tensor:
        # It takes seconds to import, which other samplers need not pay.
        from diffusers import DDPMScheduler

        return self._run(DDPMScheduler, denoise, noise)


@dataclass(frozen=True)
class DDIM(_Diffusion):
    """`diffusers.DDIMScheduler`, with the settings of `DDPM` and `eta`."""

    eta: float = 0.0

    kind: ClassVar[str] = "ddim"

    def __post_init__(self) -> None:
        super().__post_init__()
        within("eta", self.eta, 0, 1)

    @property
    def draws(self) -> int:
        return self.steps if self.eta else 1

    def sample(self, denoise: Denoiser, noise: Noise) -> Tensor:
        from diffusers import DDIMScheduler

        return self._run(DDIMScheduler, denoise, noise, eta=self.eta)


Sampler = Direct | Euler | DDPM | DDIM


def check_start(name: str, steps: int, train_steps: int) -> None:
    """Refuses a number of steps whose first would take pure noise for a half-made chunk.

    `write_bundle` does not ask, so that a policy can be run as its makers ran it.
    """

    def start(count: int) -> int:
        # `diffusers` spaces its steps upwards from 0, by a whole number.
        return (count - 1) * (train_steps // count)

    def is_good(count: int) -> bool:
        return count == train_steps or start(count) >= LOWEST_START * train_steps

    whole(name, steps, 1, train_steps)
    good = [n for n in range(1, train_steps + 1) if train_steps % n == 0 and is_good(n)]
    require(
        is_good(steps),
        f"{name} is {steps}, so sampling would start at noise level {start(steps)} of "
        f"{train_steps}, where the network does not expect pure noise. Good numbers "
        f"are {', '.join(map(str, good))}.",
    )


def noise(sampler: Sampler, shape: tuple[int, ...], seed: int) -> Tensor:
    """The draws that `sample` takes with this seed, in order: [draws, rows, joints]."""
    generator = _generator(seed)
    draws = [torch.randn(shape, generator=generator) for _ in range(sampler.draws)]
    return torch.cat(draws)


def manifest(sampler: Sampler) -> dict[str, Any]:
    keys = {key: value for key, value in asdict(sampler).items() if value is not None}
    return {"kind": sampler.kind, **keys}


def _generator(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)
