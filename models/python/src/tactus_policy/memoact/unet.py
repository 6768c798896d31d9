"""Diffusion Policy's conditional 1-D UNet.

Each block's FiLM is Linear(Mish(concat(time, condition))). Mish is elementwise, so that
is a term for the time plus a term for the condition, and neither is computed again at
each step of the sampler.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tactus_policy.memoact.config import UNetConfig


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, config: UNetConfig) -> None:
        super().__init__()
        self.width = outputs
        self.first = _convolution(inputs, outputs, config)
        self.second = _convolution(outputs, outputs, config)
        self.skip = (
            nn.Identity() if inputs == outputs else nn.Conv1d(inputs, outputs, 1)
        )

    def forward(self, x: Tensor, films: Iterator[Tensor]) -> Tensor:
        """Takes its scale and its shift from `films`."""
        modulated = next(films) * self.first(x) + next(films)
        output: Tensor = self.second(modulated) + self.skip(x)
        return output


class Level(nn.Module):
    """Two blocks, and then a change of the length."""

    def __init__(self, inputs: int, outputs: int, config: UNetConfig, then: nn.Module):
        super().__init__()
        self.first = Block(inputs, outputs, config)
        self.second = Block(outputs, outputs, config)
        self.resample = then

    def forward(self, x: Tensor, films: Iterator[Tensor]) -> tuple[Tensor, Tensor]:
        """Returns the features before and after resampling."""
        x = self.second(self.first(x, films), films)
        return x, self.resample(x)


class UNet(nn.Module):
    frequencies: Tensor

    def __init__(self, config: UNetConfig, joints: int, condition_width: int) -> None:
        super().__init__()
        widths, last = config.widths, config.widths[-1]
        self.down = nn.ModuleList()
        for depth, (inputs, outputs) in enumerate(pairwise((joints, *widths)), 1):
            deepest = depth == len(widths)
            halve = nn.Identity() if deepest else nn.Conv1d(outputs, outputs, 3, 2, 1)
            self.down.append(Level(inputs, outputs, config, halve))
        self.middle = Level(last, last, config, nn.Identity())
        self.up = nn.ModuleList()
        for inputs, outputs in pairwise(widths[::-1]):
            double = nn.ConvTranspose1d(outputs, outputs, 4, 2, 1)
            self.up.append(Level(2 * inputs, outputs, config, double))
        self.head = nn.Sequential(
            _convolution(widths[0], widths[0], config), nn.Conv1d(widths[0], joints, 1)
        )

        # The blocks were made in the order in which they run.
        blocks = [module for module in self.modules() if isinstance(module, Block)]
        self.film_widths = [block.width for block in blocks for _ in ("scale", "shift")]
        time, films = config.time_width, sum(self.film_widths)
        self.embed_time = nn.Sequential(
            nn.Linear(time, 4 * time), nn.Mish(), nn.Linear(4 * time, time)
        )
        self.time_film = nn.Linear(time, films)
        self.condition_film = nn.Linear(condition_width, films, bias=False)

        exponents = torch.arange(time // 2) * (-math.log(10_000) / (time // 2 - 1))
        self.register_buffer("frequencies", exponents.exp(), persistent=False)

    def time_term(self, time: Tensor) -> Tensor:
        """Training steps [batch] to their part of every FiLM, [batch, films]."""
        angles = time[:, None] * self.frequencies
        embedding = self.embed_time(torch.cat([angles.sin(), angles.cos()], 1))
        term: Tensor = self.time_film(F.mish(embedding))
        return term

    def condition_term(self, condition: Tensor) -> Tensor:
        """Conditions [batch, width] to their part of every FiLM, [batch, films]."""
        term: Tensor = self.condition_film(F.mish(condition))
        return term

    def forward(self, x: Tensor, film: Tensor) -> Tensor:
        """Maps [batch, horizon, joints] to the same. `film` is the sum of both terms."""
        films = iter(film[:, :, None].split(self.film_widths, 1))
        x, skips = x.mT, []
        for level in self.down:
            skip, x = level(x, films)
            skips.append(skip)
        _, x = self.middle(x, films)
        # As in Diffusion Policy, the first level's skip is left over.
        for level in self.up:
            _, x = level(torch.cat([x, skips.pop()], 1), films)
        output: Tensor = self.head(x)
        return output.mT


def _convolution(inputs: int, outputs: int, config: UNetConfig) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv1d(inputs, outputs, config.kernel, padding=config.kernel // 2),
        nn.GroupNorm(config.groups, outputs),
        nn.Mish(),
    )
