"""The hybrid stack of recurrent and attention layers: frame encoder and memory alike."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from torch import Tensor, nn

from tactus_policy.layers import feed_forward
from tactus_policy.recat.attention import SelfAttention
from tactus_policy.recat.config import Config, MemoryConfig
from tactus_policy.recat.deltanet import GatedDeltaNet2
from tactus_policy.recat.mamba2 import Mamba2
from tactus_policy.recat.mamba3 import Mamba3
from tactus_policy.recat.scan import NORM_EPS, Pick, every

Recurrent = Mamba2 | Mamba3 | GatedDeltaNet2
RULES: dict[str, Callable[[int, MemoryConfig, float], Recurrent]] = {
    "mamba2": Mamba2,
    "mamba3": Mamba3,
    "gdn2": GatedDeltaNet2,
}
# The longest initial time constants, in tokens and in ticks.
FRAME_SPAN = 100.0
MEMORY_SPAN = 1500.0


class Block(nn.Module):
    """A residual mixer. Only attention is followed by a feed-forward network."""

    def __init__(self, mixer: Recurrent | SelfAttention, config: Config) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(config.width, NORM_EPS)
        self.mixer = mixer
        self.ffn = None
        if isinstance(mixer, SelfAttention):
            self.ffn = nn.Sequential(
                nn.RMSNorm(config.width, NORM_EPS),
                feed_forward(config.width, config.ffn_width),
            )

    def forward(self, sequence: Tensor, bias: Tensor | None, pick: Pick) -> Tensor:
        normed = self.norm(sequence)
        if isinstance(self.mixer, Mamba2):
            mixed = self.mixer(normed, pick)
        elif isinstance(self.mixer, SelfAttention):
            mixed = pick(self.mixer(normed, bias))
        else:
            mixed = pick(self.mixer(normed))
        return self._finish(pick(sequence) + mixed)

    def step(self, token: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        mixed, *updates = self.mixer.step(self.norm(token), *state)
        return self._finish(token + mixed), *updates

    def _finish(self, tokens: Tensor) -> Tensor:
        return tokens if self.ffn is None else tokens + self.ffn(tokens)


class Stack(nn.Module):
    def __init__(
        self,
        config: Config,
        layers: str,
        recurrent: Callable[[], Recurrent],
        causal: bool,
    ) -> None:
        super().__init__()
        self.blocks = nn.ModuleList()
        for kind in layers:
            mixer = (
                SelfAttention(config.width, config.heads, causal)
                if kind == "A"
                else recurrent()
            )
            self.blocks.append(Block(mixer, config))
        self.norm = nn.RMSNorm(config.width, NORM_EPS)
        self.state_counts = [len(b.mixer.initial_state()) for b in self._blocks()]

    def forward(
        self, sequence: Tensor, bias: Tensor | None = None, pick: Pick = every
    ) -> Tensor:
        """Maps [batch, length, width] to what `pick` takes of that shape, and computes the
        last projections for that alone. `bias` is the attention's.
        """
        for block in self.blocks:
            sequence = block(
                sequence, bias, pick if block is self.blocks[-1] else every
            )
        output: Tensor = self.norm(sequence)
        return output

    def initial_state(self) -> dict[str, Tensor]:
        """The state by name, in `step`'s order. A cache is a tensor with no rows."""
        return {
            f"{name}.{index}": tensor
            for index, block in enumerate(self._blocks())
            for name, tensor in block.mixer.initial_state().items()
        }

    def step(self, token: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Returns the output, then each carry's next value or each cache's new row."""
        updates: list[Tensor] = []
        for block, count in zip(self._blocks(), self.state_counts, strict=True):
            first = len(updates)
            token, *own = block.step(token, *state[first : first + count])
            updates += own
        return self.norm(token), *updates

    def _blocks(self) -> Iterator[Block]:
        return (block for block in self.blocks if isinstance(block, Block))


def frame_encoder(config: Config) -> Stack:
    layer = partial(Mamba2, config.width, config.encoder, FRAME_SPAN)
    return Stack(config, config.encoder.layers, layer, causal=False)


def memory(config: Config) -> Stack:
    layer = partial(RULES[config.memory.rule], config.width, config.memory, MEMORY_SPAN)
    return Stack(config, config.memory.layers, layer, causal=True)
