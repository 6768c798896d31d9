"""The hybrid stack of Mamba-2 and attention layers: frame encoder and memory alike."""

from collections.abc import Iterator, Sequence

from torch import Tensor, nn

from tactus_policy.recat.attention import SelfAttention, feed_forward
from tactus_policy.recat.config import Config, StackConfig
from tactus_policy.recat.mamba import NORM_EPS, Mamba2


class Block(nn.Module):
    """A residual mixer. Only attention is followed by a feed-forward network."""

    def __init__(self, mixer: Mamba2 | SelfAttention, config: Config) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(config.width, NORM_EPS)
        self.mixer = mixer
        self.ffn = None
        if isinstance(mixer, SelfAttention):
            self.ffn = nn.Sequential(
                nn.RMSNorm(config.width, NORM_EPS),
                feed_forward(config.width, config.ffn_width),
            )

    def forward(self, sequence: Tensor) -> Tensor:
        return self._finish(sequence + self.mixer(self.norm(sequence)))

    def step(self, token: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        mixed, *updates = self.mixer.step(self.norm(token), *state)
        return self._finish(token + mixed), *updates

    def _finish(self, tokens: Tensor) -> Tensor:
        return tokens if self.ffn is None else tokens + self.ffn(tokens)


class Stack(nn.Module):
    def __init__(
        self, config: Config, stack: StackConfig, longest_span: float, causal: bool
    ) -> None:
        super().__init__()
        self.blocks = nn.ModuleList()
        for kind in stack.layers:
            mixer = (
                SelfAttention(config.width, config.heads, causal)
                if kind == "A"
                else Mamba2(config.width, stack, longest_span)
            )
            self.blocks.append(Block(mixer, config))
        self.norm = nn.RMSNorm(config.width, NORM_EPS)
        self.state_counts = [len(b.mixer.initial_state()) for b in self._blocks()]

    def forward(self, sequence: Tensor) -> Tensor:
        """Maps [batch, length, width] to the same shape."""
        for block in self.blocks:
            sequence = block(sequence)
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
