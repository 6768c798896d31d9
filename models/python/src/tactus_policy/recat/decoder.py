"""The flow decoder. Flow time runs from 0, pure noise, to 1, the action chunk.

Its work is split by what it depends on, so that each part can run as rarely as it
may: `modulate` on the flow time, `condition` on z and m, and `forward` on the rest.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tactus_policy.layers import feed_forward
from tactus_policy.recat.attention import SelfAttention
from tactus_policy.recat.config import Config

# Scale, shift and gate, for attention and then for the feed-forward network.
BLOCK_MODULATIONS = 6
# With late fusion, only so many last blocks read the memory.
LATE_BLOCKS = 2


class DecoderBlock(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.attention = SelfAttention(config.width, config.heads)
        self.ffn = feed_forward(config.width, config.ffn_width)

    def forward(self, x: Tensor, read: Tensor, modulation: Sequence[Tensor]) -> Tensor:
        scale, shift, gate = modulation[:3]
        x = x + gate * self.attention(modulated_norm(x, scale, shift)) + read
        scale, shift, gate = modulation[3:]
        output: Tensor = x + gate * self.ffn(modulated_norm(x, scale, shift))
        return output


class Decoder(nn.Module):
    frequencies: Tensor
    resting_modulation: Tensor

    def __init__(self, config: Config, actions: int) -> None:
        super().__init__()
        width, blocks = config.width, config.decoder_blocks
        self.width = width
        self.embed = nn.Linear(actions, width, bias=False)
        self.positions = nn.Parameter(_smooth_positions(config.horizon, width))
        self.blocks = nn.ModuleList(DecoderBlock(config) for _ in range(blocks))
        self.head = nn.Linear(width, actions)
        # Noise that enters at full strength takes long to unlearn.
        self.embed.weight.data *= 0.1
        self.head.weight.data *= 0.1

        # The head's norm adds a last scale and shift.
        resting = torch.tensor([1.0, 0.0, 0.0] * 2 * blocks + [1.0, 0.0])
        resting = resting.repeat_interleave(width)

        # Softmax over a single key is 1, so each block's cross-attention to z, and to
        # m, is a linear map of it whatever the query.
        self.memory_read = config.memory_read
        from_memory = {
            "every_block": blocks * width,
            "late": min(blocks, LATE_BLOCKS) * width,
            "adaln": len(resting),
        }
        self.read_frame = nn.Linear(width, blocks * width, bias=False)
        self.read_memory = nn.Linear(width, from_memory[self.memory_read], bias=False)
        if self.memory_read == "adaln":
            nn.init.zeros_(self.read_memory.weight)

        self.embed_time = feed_forward(config.time_width, config.time_width)
        self.ada_ln = nn.Linear(config.time_width, len(resting))
        nn.init.zeros_(self.ada_ln.weight)
        nn.init.zeros_(self.ada_ln.bias)
        frequencies = torch.logspace(0, 1.5, config.time_width // 2)
        self.register_buffer("frequencies", frequencies, persistent=False)
        self.register_buffer("resting_modulation", resting, persistent=False)

    def modulate(self, time: Tensor) -> Tensor:
        """Flow times [batch] to adaLN terms [batch, terms * width]."""
        angles = time[:, None] * self.frequencies
        embedded = self.embed_time(torch.cat([angles.cos(), angles.sin()], 1))
        terms: Tensor = self.ada_ln(F.silu(embedded))
        return terms + self.resting_modulation

    def condition(self, z: Tensor, m: Tensor) -> Tensor:
        """What each block reads, then any adaLN terms of m, as [batch, 1, values]."""
        reads: Tensor = self.read_frame(z)
        recalled = self.read_memory(m)
        if self.memory_read == "adaln":
            reads = torch.cat([reads, recalled], 1)
        elif self.memory_read == "late":
            reads = reads + F.pad(recalled, (reads.shape[1] - recalled.shape[1], 0))
        else:
            reads = reads + recalled
        return reads[:, None]

    def forward(self, x: Tensor, condition: Tensor, modulation: Tensor) -> Tensor:
        """Estimates the clean chunk from the noisy one, [batch, horizon, actions].

        `modulation` is a batch from `modulate`, or one row of it for all. With one
        row, x and `condition` may also come without their batch axis.
        """
        if modulation.dim() == 2:
            modulation = modulation[:, None]
        if self.memory_read == "adaln":
            sizes = [self.read_frame.out_features, self.read_memory.out_features]
            condition, recalled = condition.split(sizes, -1)
            # Without a batch axis, the terms must stay flat for `modulated_norm`.
            modulation = modulation + (recalled if x.dim() == 3 else recalled[0])
        terms = modulation.split(self.width, -1)
        reads = condition.split(self.width, -1)

        x = self.embed(x) + self.positions
        for index, block in enumerate(self.blocks):
            first = index * BLOCK_MODULATIONS
            x = block(x, reads[index], terms[first : first + BLOCK_MODULATIONS])
        clean: Tensor = self.head(modulated_norm(x, *terms[-2:]))
        return clean

    def velocity(
        self, x: Tensor, condition: Tensor, modulation: Tensor, time_left: Tensor
    ) -> Tensor:
        """The straight way from x to the estimate, in the flow time that is left."""
        clean: Tensor = self(x, condition, modulation)
        return (clean - x) / time_left


def modulated_norm(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    if scale.dim() == 1:  # One operator in the exported graph, not three.
        return F.layer_norm(x, x.shape[-1:], scale, shift)
    return torch.addcmul(shift, F.layer_norm(x, x.shape[-1:]), scale)


def _smooth_positions(horizon: int, width: int) -> Tensor:
    """Embeddings that change slowly along the chunk, so that its actions do too."""
    angles = torch.linspace(0, math.pi, horizon)[:, None] * torch.rand(width)
    return (angles + 2 * math.pi * torch.rand(width)).cos()
