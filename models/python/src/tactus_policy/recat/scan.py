"""What the recurrent layers share: the chunked scan and the short convolution."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CONV_WIDTH = 4
NORM_EPS = 1e-5
# In positions: the time constant that a layer's first head starts with.
SHORTEST_SPAN = 4
INITIAL_DT = 0.05
# Smaller decays add nothing in f32, and would lead to slow subnormal numbers.
LOWEST_LOG_DECAY = -40.0

# Takes the positions that are needed from [batch, length, any width].
Pick = Callable[[Tensor], Tensor]


def every(sequence: Tensor) -> Tensor:
    return sequence


class ShortConv(nn.Conv1d):
    """A causal convolution of each channel over the last few positions."""

    def __init__(self, channels: int, bias: bool) -> None:
        super().__init__(channels, channels, CONV_WIDTH, groups=channels, bias=bias)

    def forward(self, sequence: Tensor) -> Tensor:
        """Maps [batch, length, channels] to the same shape."""
        # As a channels-last image, the sequence needs no copy on the way in or out.
        padded = F.pad(sequence, (0, 0, CONV_WIDTH - 1, 0))
        image = padded[:, None].permute(0, 3, 1, 2)
        image = F.conv2d(image, self.weight[:, :, None], self.bias, groups=self.groups)
        return image.permute(0, 2, 3, 1).flatten(1, 2)

    def initial_state(self) -> Tensor:
        return self.weight.new_zeros(CONV_WIDTH - 1, self.groups)

    def step(self, row: Tensor, earlier: Tensor) -> tuple[Tensor, Tensor]:
        """Maps [1, channels] and the rows before it to the output and the rows to keep."""
        window = torch.cat([earlier, row])
        output = (window * self.weight[:, 0].T).sum(0, keepdim=True)
        return output if self.bias is None else output + self.bias, window[1:]


def log_spans(heads: int, longest: float) -> Tensor:
    """The logarithms of the heads' initial time constants, in positions."""
    return torch.linspace(math.log(SHORTEST_SPAN), math.log(longest), heads)


def initial_decay(heads: int, longest: float) -> tuple[Tensor, float]:
    """`A_log` and `dt_bias` for a log decay of -exp(A_log) softplus(dt + dt_bias)."""
    a_log = -log_spans(heads, longest) - math.log(INITIAL_DT)
    return a_log, math.log(math.expm1(INITIAL_DT))


def scan(
    x: Tensor, dt: Tensor, log_decay: Tensor, b: Tensor, c: Tensor, chunk: int
) -> Tensor:
    """Computes y = S c for S <- exp(log_decay) S + dt x b', by matrix products.

    x is [batch, heads, length, head width], dt and log_decay are [batch, heads,
    length], and b and c are [batch, heads or 1, length, state width].
    """
    length = x.shape[2]
    if length <= chunk:
        return _within_chunk(x, dt, log_decay.cumsum(-1), b, c)

    x, dt, b, c = (in_chunks(values, chunk) for values in (x, dt, b, c))
    since_start = in_chunks(log_decay, chunk).cumsum(-1)
    whole_chunk = since_start[..., -1:]

    weights = decay(whole_chunk - since_start) * dt
    written = ((b * weights[..., None]).mT @ x).unbind(2)
    kept = decay(whole_chunk)[..., None].unbind(2)
    entering = [torch.zeros_like(written[0])]
    for keep, write in zip(kept[:-1], written[:-1], strict=True):
        entering.append(entering[-1] * keep + write)

    earlier = (c * decay(since_start)[..., None]) @ torch.stack(entering, 2)
    y = earlier + _within_chunk(x, dt, since_start, b, c)
    return y.flatten(2, 3)[:, :, :length]


def in_chunks(values: Tensor, chunk: int) -> Tensor:
    """[batch, heads, length, ...] to [batch, heads, chunks, chunk, ...], zero-filled."""
    padding = (0, 0) * (values.dim() - 3) + (0, -values.shape[2] % chunk)
    return torch.unflatten(F.pad(values, padding), 2, (-1, chunk))


def decay(log_decay: Tensor) -> Tensor:
    # Positive values arise only above a diagonal, which the caller masks.
    return F.hardtanh(log_decay, LOWEST_LOG_DECAY, 0.0).exp()


def _within_chunk(
    x: Tensor, dt: Tensor, since_start: Tensor, b: Tensor, c: Tensor
) -> Tensor:
    length = x.shape[-2]
    causal = torch.ones(length, length, device=x.device).tril()
    kept = decay(since_start[..., :, None] - since_start[..., None, :])
    return ((c @ b.mT) * causal * kept * dt[..., None, :]) @ x
