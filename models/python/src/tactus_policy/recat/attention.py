"""Self-attention over a sequence, and as a single step against a cache."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class SelfAttention(nn.Module):
    head_mask: Tensor

    def __init__(self, width: int, heads: int, causal: bool = False) -> None:
        super().__init__()
        self.heads = heads
        self.causal = causal
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(width, width, bias=False)

        # Row h is one on the channels of head h.
        head_mask = torch.eye(heads).repeat_interleave(width // heads, 1)
        self.register_buffer("head_mask", head_mask, persistent=False)

    def forward(self, sequence: Tensor, bias: Tensor | None = None) -> Tensor:
        """Maps [batch, length, width], or [length, width], to the same shape.

        `bias`, [batch, 1, length, length], is added to the scores.
        """
        q, k, v = split_heads(self.qkv(sequence), 3 * self.heads).chunk(3, 1)
        mixed = F.scaled_dot_product_attention(q, k, v, bias, is_causal=self.causal)
        output: Tensor = self.out(mixed.transpose(1, 2).reshape(sequence.shape))
        return output

    def initial_state(self) -> dict[str, Tensor]:
        width = self.out.in_features
        return {name: self.head_mask.new_zeros(0, width) for name in ("keys", "values")}

    def step(self, token: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, ...]:
        """Maps a token [1, width] to the output and its own key and value rows.

        `keys` and `values` are [earlier tokens, width]. A block-diagonal query lets
        every head read them as they lie, so the cache is never copied.
        """
        q, k, v = self.qkv(token).chunk(3, -1)
        head_width = q.shape[-1] // self.heads
        q = q * (self.head_mask * head_width**-0.5)

        weights = torch.cat([F.linear(q, keys), F.linear(q, k)], 1).softmax(1)
        mixed = weights[:, :-1] @ values + weights[:, -1:] * v
        return self.out((mixed * self.head_mask).sum(0, keepdim=True)), k, v


def split_heads(tokens: Tensor, heads: int) -> Tensor:
    """[batch, length, width] to [batch, heads, length, head width]."""
    length, width = tokens.shape[-2:]
    return tokens.view(-1, length, heads, width // heads).transpose(1, 2)
