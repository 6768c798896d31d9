"""The Gated DeltaNet-2 layer, as a scan over a sequence and as a single step.

Each step decays the state channel by channel, erases what it holds at the key, and
writes the value there.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tactus_policy.recat.config import MemoryConfig
from tactus_policy.recat.scan import (
    NORM_EPS,
    ShortConv,
    decay,
    in_chunks,
    initial_decay,
)

LENGTH_EPS = 1e-6


class GatedDeltaNet2(nn.Module):
    """Keys are `state_width` wide and values `head_width`.

    The reference layer's input projections are one here, and so are its convolutions.
    The heads start with time constants of up to `longest_span` positions.
    """

    def __init__(self, width: int, config: MemoryConfig, longest_span: float) -> None:
        super().__init__()
        self.head_width = config.head_width
        self.state_width = config.state_width
        self.chunk = config.scan_chunk
        # So many heads give the layer about as many parameters as Mamba-2 has.
        head_channels = self.state_width + self.head_width
        self.heads = max(1, round(width * config.expand / head_channels))
        keys, values = self.heads * self.state_width, self.heads * self.head_width

        # Query, key and value; erase and write gates; and the narrow first layers of
        # the decay and the output gate.
        self.sizes = [2 * keys + values, keys + values, *[self.head_width] * 2]
        self.in_proj = nn.Linear(width, sum(self.sizes), False)
        self.conv1d = ShortConv(2 * keys + values, bias=False)
        self.decay_proj = nn.Linear(self.head_width, keys, False)
        self.gate_proj = nn.Linear(self.head_width, values)
        self.norm = nn.RMSNorm(self.head_width, NORM_EPS)
        self.out_proj = nn.Linear(values, width, False)

        a_log, dt_bias = initial_decay(self.heads, longest_span)
        self.A_log = nn.Parameter(a_log)
        self.dt_bias = nn.Parameter(torch.full((keys,), dt_bias))

    def forward(self, sequence: Tensor) -> Tensor:
        """Maps [batch, length, width] to the same shape, from a zero state."""
        mixed, gates, dt, gate = self.in_proj(sequence).split(self.sizes, -1)
        terms = self._terms(self.conv1d(mixed), gates, dt)
        chunked = (in_chunks(term.transpose(1, 2), self.chunk) for term in terms)
        y = delta_scan(*chunked).flatten(2, 3)[:, :, : sequence.shape[1]]
        return self._output(y.transpose(1, 2), gate)

    def initial_state(self) -> dict[str, Tensor]:
        shape = (self.heads, self.state_width, self.head_width)
        return {"conv": self.conv1d.initial_state(), "ssm": self.A_log.new_zeros(shape)}

    def step(self, token: Tensor, conv: Tensor, ssm: Tensor) -> tuple[Tensor, ...]:
        """Maps one token [1, width] and the state to the output and the next state."""
        mixed, gates, dt, gate = self.in_proj(token).split(self.sizes, -1)
        mixed, conv = self.conv1d.step(mixed, conv)
        query, key, erase, value, log_decay = (
            term.view(self.heads, 1, -1) for term in self._terms(mixed, gates, dt)
        )

        ssm = ssm * log_decay.exp().mT
        ssm = ssm + key.mT * (value - erase @ ssm)
        y = (query @ ssm).view(1, self.heads, -1)
        return self._output(y, gate), conv, ssm

    def _terms(self, mixed: Tensor, gates: Tensor, dt: Tensor) -> tuple[Tensor, ...]:
        """The arguments of `delta_scan`, each as [..., heads, channels]."""
        keys, values = self.heads * self.state_width, self.heads * self.head_width
        query, key, value = F.silu(mixed).split([keys, keys, values], -1)
        erase, write = gates.sigmoid().split([keys, values], -1)
        dt = F.softplus(self.decay_proj(dt) + self.dt_bias)
        query, key, erase, value, dt = (
            term.unflatten(-1, (self.heads, -1))
            for term in (query, key, erase, value * write, dt)
        )

        query, key = _unit(query) * self.state_width**-0.5, _unit(key)
        return query, key, erase * key, value, dt * -self.A_log.exp()[:, None]

    def _output(self, y: Tensor, gate: Tensor) -> Tensor:
        gated = self.norm(y).flatten(-2) * self.gate_proj(gate).sigmoid()
        output: Tensor = self.out_proj(gated)
        return output


def delta_scan(
    query: Tensor, key: Tensor, erase: Tensor, value: Tensor, log_decay: Tensor
) -> Tensor:
    """Computes y = S' query for S <- exp(log_decay) S; S <- S + key (value - S' erase)'.

    All are [batch, heads, chunks, chunk, channels]. What a position writes depends on
    the writes before it, which within a chunk is one triangular system.
    """
    since_start = log_decay.cumsum(-2)
    whole_chunk = since_start[..., -1:, :]
    reads, erases = _decayed_products(torch.stack([query, erase]), key, since_start)
    reads = reads + torch.diag_embed((query * key).sum(-1))

    # The writes are `fresh - erased @ S`, for the state S that enters the chunk.
    fading = decay(since_start)
    fresh, erased = (
        torch.linalg.solve_triangular(erases, side, upper=False, unitriangular=True)
        for side in (value, erase * fading)
    )
    leaving = (key * decay(whole_chunk - since_start)).mT
    terms = query * fading, reads, fresh, erased, leaving, decay(whole_chunk).mT

    state = value.new_zeros(*key.shape[:2], key.shape[-1], value.shape[-1])
    outputs = []
    for chunk in zip(*(term.unbind(2) for term in terms), strict=True):
        query, reads, fresh, erased, leaving, kept = chunk
        written = fresh - erased @ state
        outputs.append(query @ state + reads @ written)
        state = state * kept + leaving @ written
    return torch.stack(outputs, 2)


def _decayed_products(rows: Tensor, key: Tensor, since_start: Tensor) -> Tensor:
    """For j < i, row i times key j as it has decayed by position i; otherwise zero.

    Each channel has its own decay, so the decay must go into the product's factors.
    Counted from the chunk's start, one of them would overflow. So the chunk is halved
    again and again, and pairs across a cut count from that cut: both factors are at
    most 1.
    """
    chunk = key.shape[-2]
    position = torch.arange(chunk, device=key.device)
    products = rows.new_zeros(*rows.shape[:-1], chunk)
    for level in range((chunk - 1).bit_length()):
        half = position >> level
        after_cut = (half % 2 == 1)[:, None]
        before_cut = (((half | 1) << level) - 1).clamp(max=chunk - 1)
        from_cut = since_start - since_start.index_select(-2, before_cut)
        factor = decay(torch.where(after_cut, from_cut, -from_cut))

        across = after_cut & (half[:, None] == half + 1)
        products = products + (rows * factor) @ (key * factor).mT * across
    return products


def _unit(vectors: Tensor) -> Tensor:
    return vectors / ((vectors * vectors).sum(-1, keepdim=True) + LENGTH_EPS).sqrt()
