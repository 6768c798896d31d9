"""The pre-norm transformer layers that the readout and the memory are made of."""

import torch.nn.functional as F
from torch import Tensor, nn

from tactus_policy.layers import feed_forward


class FeedForward(nn.Module):
    """A feed-forward network with its norm and its residual connection."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.network = feed_forward(width, hidden)

    def forward(self, tokens: Tensor) -> Tensor:
        output: Tensor = tokens + self.network(self.norm(tokens))
        return output


class CausalLayer(nn.Module):
    """An encoder layer over [batch, length, width] in which no token sees later ones."""

    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(width, width)
        self.feed_forward = FeedForward(width, hidden)

    def forward(self, tokens: Tensor) -> Tensor:
        packed = self.qkv(self.norm(tokens)).unflatten(-1, (3 * self.heads, -1))
        q, k, v = packed.transpose(1, 2).chunk(3, 1)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        output: Tensor = self.feed_forward(
            tokens + self.out(mixed.transpose(1, 2).flatten(2))
        )
        return output


class QueryLayer(nn.Module):
    """A decoder layer for one query, which has no other query to attend to."""

    def __init__(
        self, width: int, source_width: int, heads: int, head_width: int, hidden: int
    ) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, heads * head_width)
        self.key = nn.Linear(source_width, heads * head_width, bias=False)
        self.value = nn.Linear(source_width, heads * head_width, bias=False)
        self.out = nn.Linear(heads * head_width, width)
        self.feed_forward = FeedForward(width, hidden)

    def forward(self, query: Tensor, source: Tensor, bias: Tensor) -> Tensor:
        """Maps a query [batch or 1, width] and [batch, length, source width] to
        [batch, width]. `bias` is added to the scores, [batch, heads, length].

        The query goes to the source's space and the mixture comes back, which equals
        projecting every token to a key and a value, at a fraction of the work.
        """
        key = self.key.weight.unflatten(0, (self.heads, -1))
        value = self.value.weight.unflatten(0, (self.heads, -1))
        q = self.query(self.norm(query)).unflatten(1, (self.heads, -1)).transpose(0, 1)

        probes = (q * key.shape[1] ** -0.5 @ key).transpose(0, 1)
        mixed = (probes @ source.mT + bias).softmax(-1) @ source
        heads = (mixed.transpose(0, 1) @ value.mT).transpose(0, 1)
        output: Tensor = self.feed_forward(query + self.out(heads.flatten(1)))
        return output
