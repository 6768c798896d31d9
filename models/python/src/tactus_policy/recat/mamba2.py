"""The Mamba-2 layer, as a scan over a sequence and as a single step."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tactus_policy.recat.config import StackConfig
from tactus_policy.recat.scan import (
    NORM_EPS,
    Pick,
    ShortConv,
    every,
    initial_decay,
    scan,
)


class Mamba2(nn.Module):
    """One group, no linear biases. Parameters have the reference layer's names.

    The heads start with time constants of up to `longest_span` positions.
    """

    def __init__(self, width: int, config: StackConfig, longest_span: float) -> None:
        super().__init__()
        self.inner = width * config.expand
        self.heads = self.inner // config.head_width
        self.head_width = config.head_width
        self.state_width = config.state_width
        self.chunk = config.scan_chunk
        self.mixed = self.inner + 2 * self.state_width

        self.in_proj = nn.Linear(width, self.inner + self.mixed + self.heads, False)
        self.conv1d = ShortConv(self.mixed, bias=True)
        self.norm = nn.RMSNorm(self.inner, NORM_EPS)
        self.out_proj = nn.Linear(self.inner, width, False)

        a_log, dt_bias = initial_decay(self.heads, longest_span)
        self.A_log = nn.Parameter(a_log)
        self.dt_bias = nn.Parameter(torch.full((self.heads,), dt_bias))
        self.D = nn.Parameter(torch.ones(self.heads))

    def forward(self, sequence: Tensor, pick: Pick = every) -> Tensor:
        """Maps [batch, length, width] to what `pick` takes of that shape, from a zero state."""
        gate, mixed, dt = self._project(sequence)
        x, b, c = self._activate(self.conv1d(mixed))

        x = x.unflatten(-1, (self.heads, self.head_width)).transpose(1, 2)
        dt = dt.transpose(1, 2)
        log_decay = dt * -self.A_log.exp()[:, None]
        y = scan(x, dt, log_decay, b[:, None], c[:, None], self.chunk)
        y = y + x * self.D[:, None, None]
        return self._output(pick(y.transpose(1, 2).flatten(2)), pick(gate))

    def initial_state(self) -> dict[str, Tensor]:
        return {
            "conv": self.conv1d.initial_state(),
            "ssm": self.D.new_zeros(self.heads, self.head_width, self.state_width),
        }

    def step(self, token: Tensor, conv: Tensor, ssm: Tensor) -> tuple[Tensor, ...]:
        """Maps one token [1, width] and the state to the output and the next state."""
        gate, mixed, dt = self._project(token)
        mixed, conv = self.conv1d.step(mixed, conv)
        x, b, c = self._activate(mixed)

        x = x.view(self.heads, self.head_width, 1)
        dt = dt.view(self.heads, 1, 1)
        decay = (dt * -self.A_log.exp()[:, None, None]).exp()
        ssm = ssm * decay + (x * dt) * b
        y = F.linear(c, ssm.flatten(0, 1)) + (x * self.D[:, None, None]).view(1, -1)
        return self._output(y, gate), conv, ssm

    def _project(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        sizes = [self.inner, self.mixed, self.heads]
        gate, mixed, dt = self.in_proj(tokens).split(sizes, -1)
        return gate, mixed, F.softplus(dt + self.dt_bias)

    def _activate(self, mixed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        sizes = [self.inner, self.state_width, self.state_width]
        x, b, c = F.silu(mixed).split(sizes, -1)
        return x, b, c

    def _output(self, y: Tensor, gate: Tensor) -> Tensor:
        output: Tensor = self.out_proj(self.norm(y * F.silu(gate)))
        return output
