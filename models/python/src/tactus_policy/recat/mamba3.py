"""The Mamba-3 layer, as a scan over a sequence and as a single step.

Against Mamba-2, its decay rate depends on the input, its keys and queries rotate by a
phase that builds up over time, and each write is shared between two steps.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tactus_policy.recat.config import MemoryConfig
from tactus_policy.recat.scan import NORM_EPS, log_spans, scan

LOWEST_RATE = 1e-4
# Sums of multiples of 1 / PHASE_GRID are exact in f32, up to 65,536 turns.
PHASE_GRID = 256


def heavy_tail(a: Tensor) -> Tensor:
    """1 + a from zero up, and 1 / (1 - a) below."""
    above = F.relu(a)
    return above + 1 / (1 + (above - a))


RATES: dict[str, Callable[[Tensor], Tensor]] = {
    "softplus": F.softplus,
    "heavy_tail": heavy_tail,
}


class _Terms(NamedTuple):
    """What tokens [..., width] give. All but the gate are [..., heads, values]."""

    gate: Tensor
    x: Tensor
    key: Tensor
    query: Tensor
    turns: Tensor  # added to the phase
    log_decay: Tensor
    own_weight: Tensor  # of this token's write
    last_weight: Tensor  # of the rest of the last token's write, before the decay


class Mamba3(nn.Module):
    """Single input and output, one group, half of the state's channels rotating.

    Parameters have the reference layer's names. The heads start with time constants
    of about up to `longest_span` positions.
    """

    def __init__(self, width: int, config: MemoryConfig, longest_span: float) -> None:
        super().__init__()
        inner, state_width = width * config.expand, config.state_width
        self.heads = heads = inner // config.head_width
        self.head_width = config.head_width
        self.state_width = state_width
        self.angles = state_width // 4
        self.chunk = config.scan_chunk
        self.rate = RATES[config.mamba3_rate]
        self.sizes = [inner] * 2 + [state_width] * 2 + [heads] * 3 + [self.angles]

        self.in_proj = nn.Linear(width, sum(self.sizes), False)
        self.B_norm = nn.RMSNorm(state_width, NORM_EPS)
        self.C_norm = nn.RMSNorm(state_width, NORM_EPS)
        self.out_proj = nn.Linear(inner, width, False)

        dt = (-log_spans(heads, longest_span)).exp()
        self.dt_bias = nn.Parameter(dt.expm1().log())
        self.B_bias = nn.Parameter(torch.ones(heads, 1, state_width))
        self.C_bias = nn.Parameter(torch.ones(heads, 1, state_width))
        self.D = nn.Parameter(torch.ones(heads))

    def forward(self, sequence: Tensor) -> Tensor:
        """Maps [batch, length, width] to the same shape, from a zero state."""
        terms = self._project(sequence)
        key, query = self._rotate(terms, _phases(terms.turns))

        # One step after its token, a write has its whole weight. From there on it is
        # a write of Mamba-2, and only the newest is left to add.
        whole = (_delayed(terms.own_weight) + terms.last_weight) * terms.log_decay.exp()
        earlier = scan(
            _delayed(terms.x).transpose(1, 2),
            whole[..., 0].mT,
            terms.log_decay[..., 0].mT,
            _delayed(key).transpose(1, 2),
            query.transpose(1, 2),
            self.chunk,
        )
        newest = terms.own_weight * (key * query).sum(-1, keepdim=True) * terms.x
        return self._output(earlier.transpose(1, 2) + newest, terms)

    def initial_state(self) -> dict[str, Tensor]:
        return {
            "phase": self.D.new_zeros(self.heads, self.angles),
            "ssm": self.D.new_zeros(self.heads, self.head_width, self.state_width),
            "key": self.D.new_zeros(self.heads, self.state_width),
            "x": self.D.new_zeros(self.heads, self.head_width),
        }

    def step(
        self, token: Tensor, phase: Tensor, ssm: Tensor, key: Tensor, x: Tensor
    ) -> tuple[Tensor, ...]:
        """Maps one token [1, width] and the state to the output and the next state."""
        terms = self._project(token[0])
        phase = phase + terms.turns
        phase = phase - phase.round()
        own_key, query = self._rotate(terms, phase)

        decay = terms.log_decay.exp()
        values = [x * (terms.last_weight * decay), terms.x * terms.own_weight]
        written = torch.stack(values, 2) @ torch.stack([key, own_key], 1)
        ssm = ssm * decay[..., None] + written
        y = (ssm @ query[..., None])[..., 0]
        return self._output(y[None], terms), phase, ssm, own_key, terms.x

    def _project(self, tokens: Tensor) -> _Terms:
        gate, x, b, c, dt, a, share, speed = self.in_proj(tokens).split(self.sizes, -1)
        dt = F.softplus(dt + self.dt_bias)[..., None]
        own_weight = share.sigmoid()[..., None] * dt
        return _Terms(
            gate=gate,
            x=x.unflatten(-1, (self.heads, self.head_width)),
            key=self.B_norm(b)[..., None, :] + self.B_bias[:, 0],
            query=self.C_norm(c)[..., None, :] + self.C_bias[:, 0],
            turns=0.5 * speed.tanh()[..., None, :] * dt,
            log_decay=-self.rate(a).clamp(min=LOWEST_RATE)[..., None] * dt,
            own_weight=own_weight,
            last_weight=dt - own_weight,
        )

    def _rotate(self, terms: _Terms, phase: Tensor) -> tuple[Tensor, Tensor]:
        """The key and the query, with their first pairs of channels turned."""
        both = torch.stack([terms.key, terms.query])
        rotating = 2 * self.angles
        pairs, still = both.split([rotating, self.state_width - rotating], -1)
        u, v = pairs.unflatten(-1, (self.angles, 2)).chunk(2, -1)

        angle = 2 * math.pi * phase[..., None]
        cos, sin = angle.cos(), angle.sin()
        pairs = torch.cat([u * cos - v * sin, u * sin + v * cos], -1).flatten(-2)
        key, query = torch.cat([pairs, still], -1)
        return key, query

    def _output(self, y: Tensor, terms: _Terms) -> Tensor:
        y = (y + terms.x * self.D[:, None]).flatten(-2)
        output: Tensor = self.out_proj(y * F.silu(terms.gate))
        return output


def _phases(turns: Tensor) -> Tensor:
    """The running sum along axis 1, less whole turns.

    A plain sum reaches hundreds of turns in an episode, where f32 is too coarse.
    """
    coarse = (turns.detach() * PHASE_GRID).round() / PHASE_GRID
    return coarse.cumsum(1).frac() + (turns - coarse).cumsum(1)


def _delayed(values: Tensor) -> Tensor:
    """[batch, length, heads, values], one position later."""
    return F.pad(values[:, :-1], (0, 0, 0, 0, 1, 0))
