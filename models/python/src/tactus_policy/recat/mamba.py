"""The Mamba-2 layer, as a scan over a sequence and as a single step."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tactus_policy.recat.config import StackConfig

CONV_WIDTH = 4
NORM_EPS = 1e-5
INITIAL_DT = 0.05
# Smaller decays add nothing in f32, and would lead to slow subnormal numbers.
LOWEST_LOG_DECAY = -40.0


class Mamba2(nn.Module):
    """One group, no linear biases. Parameters have the reference layer's names.

    The heads start with time constants from 4 positions up to `longest_span`.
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
        self.conv1d = nn.Conv1d(self.mixed, self.mixed, CONV_WIDTH, groups=self.mixed)
        self.norm = nn.RMSNorm(self.inner, NORM_EPS)
        self.out_proj = nn.Linear(self.inner, width, False)

        log_spans = torch.linspace(math.log(4), math.log(longest_span), self.heads)
        dt_bias = math.log(math.expm1(INITIAL_DT))
        self.A_log = nn.Parameter(-log_spans - math.log(INITIAL_DT))
        self.dt_bias = nn.Parameter(torch.full((self.heads,), dt_bias))
        self.D = nn.Parameter(torch.ones(self.heads))

    def forward(self, sequence: Tensor) -> Tensor:
        """Maps [batch, length, width] to the same shape, from a zero state."""
        gate, mixed, dt = self._project(sequence)
        x, b, c = self._activate(self._convolve(mixed))

        x = x.unflatten(-1, (self.heads, self.head_width)).transpose(1, 2)
        dt = dt.transpose(1, 2)
        log_decay = dt * -self.A_log.exp()[:, None]
        y = scan(x, dt, log_decay, b[:, None], c[:, None], self.chunk)
        y = y + x * self.D[:, None, None]
        return self._output(y.transpose(1, 2).flatten(2), gate)

    def initial_state(self) -> dict[str, Tensor]:
        return {
            "conv": torch.zeros(CONV_WIDTH - 1, self.mixed),
            "ssm": torch.zeros(self.heads, self.head_width, self.state_width),
        }

    def step(self, token: Tensor, conv: Tensor, ssm: Tensor) -> tuple[Tensor, ...]:
        """Maps one token [1, width] and the state to the output and the next state."""
        gate, mixed, dt = self._project(token)
        window = torch.cat([conv, mixed])
        mixed = (window * self.conv1d.weight[:, 0].T).sum(0, keepdim=True)
        assert self.conv1d.bias is not None
        x, b, c = self._activate(mixed + self.conv1d.bias)

        x = x.view(self.heads, self.head_width, 1)
        dt = dt.view(self.heads, 1, 1)
        decay = (dt * -self.A_log.exp()[:, None, None]).exp()
        ssm = ssm * decay + (x * dt) * b
        y = F.linear(c, ssm.flatten(0, 1)) + (x * self.D[:, None, None]).view(1, -1)
        return self._output(y, gate), window[1:], ssm

    def _project(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        sizes = [self.inner, self.mixed, self.heads]
        gate, mixed, dt = self.in_proj(tokens).split(sizes, -1)
        return gate, mixed, F.softplus(dt + self.dt_bias)

    def _convolve(self, mixed: Tensor) -> Tensor:
        # As a channels-last image, the sequence needs no copy on the way in or out.
        image = F.pad(mixed, (0, 0, CONV_WIDTH - 1, 0))[:, None].permute(0, 3, 1, 2)
        weight = self.conv1d.weight[:, :, None]
        image = F.conv2d(image, weight, self.conv1d.bias, groups=self.mixed)
        return image.permute(0, 2, 3, 1).flatten(1, 2)

    def _activate(self, mixed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        sizes = [self.inner, self.state_width, self.state_width]
        x, b, c = F.silu(mixed).split(sizes, -1)
        return x, b, c

    def _output(self, y: Tensor, gate: Tensor) -> Tensor:
        output: Tensor = self.out_proj(self.norm(y * F.silu(gate)))
        return output


def scan(
    x: Tensor, dt: Tensor, log_decay: Tensor, b: Tensor, c: Tensor, chunk: int
) -> Tensor:
    """Computes y = S c for S <- exp(log_decay) S + dt x b', by matrix products.

    x is [batch, heads, length, head width], dt and log_decay are [batch, heads,
    length], and b and c are [batch, 1, length, state width].
    """
    length = x.shape[2]
    if length <= chunk:
        return _within_chunk(x, dt, log_decay.cumsum(-1), b, c)

    def in_chunks(values: Tensor) -> Tensor:
        padding = (0, 0) * (values.dim() - 3) + (0, -length % chunk)
        return torch.unflatten(F.pad(values, padding), 2, (-1, chunk))

    x, dt, b, c = in_chunks(x), in_chunks(dt), in_chunks(b), in_chunks(c)
    since_start = in_chunks(log_decay).cumsum(-1)
    whole_chunk = since_start[..., -1:]

    weights = _decay(whole_chunk - since_start) * dt
    written = ((b * weights[..., None]).mT @ x).unbind(2)
    kept = _decay(whole_chunk)[..., None].unbind(2)
    entering = [torch.zeros_like(written[0])]
    for keep, write in zip(kept[:-1], written[:-1], strict=True):
        entering.append(entering[-1] * keep + write)

    earlier = (c * _decay(since_start)[..., None]) @ torch.stack(entering, 2)
    y = earlier + _within_chunk(x, dt, since_start, b, c)
    return y.flatten(2, 3)[:, :, :length]


def _within_chunk(
    x: Tensor, dt: Tensor, since_start: Tensor, b: Tensor, c: Tensor
) -> Tensor:
    length = x.shape[-2]
    causal = torch.ones(length, length).tril()
    decay = _decay(since_start[..., :, None] - since_start[..., None, :])
    return ((c @ b.mT) * causal * decay * dt[..., None, :]) @ x


def _decay(log_decay: Tensor) -> Tensor:
    # Positive values arise only above the diagonal, which the caller masks.
    return F.hardtanh(log_decay, LOWEST_LOG_DECAY, 0.0).exp()
