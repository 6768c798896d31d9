"""MemoAct's memory, which fits behind any encoder that gives one token for each step."""

import torch
from torch import Tensor, nn

from tactus_policy.bank import TokenBank
from tactus_policy.errors import InputError
from tactus_policy.export import Bank
from tactus_policy.layers import HIDDEN_SCORE, feed_forward
from tactus_policy.memoact.config import MemoryConfig
from tactus_policy.memoact.layers import CausalLayer, QueryLayer


class Summariser(nn.Module):
    """Turns groups [batch, group, width], or one [group, width], into [batch, width]."""

    def __init__(self, width: int, config: MemoryConfig) -> None:
        super().__init__()
        self.positions = nn.Parameter(0.2 * torch.randn(1, config.group, width))
        self.summary_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.encoder = _encoder(width, config, config.summary_layers)

    def forward(self, tokens: Tensor) -> Tensor:
        groups = tokens + self.positions
        # Under a causal mask, only the last place sees the whole group.
        last = self.summary_token.expand(len(groups), -1, -1)
        encoded: Tensor = self.encoder(torch.cat([groups, last], 1))
        return encoded[:, -1]


class Consolidation(nn.Module):
    """Fuses each step's token with what the steps before it left in the banks.

    Call it on an episode's tokens to train. To export, give `write_bundle` its
    `remember` and its `banks()`: they read `token` and give `fused`, both [1, width].
    """

    def __init__(self, width: int, config: MemoryConfig | None = None) -> None:
        super().__init__()
        config = config or MemoryConfig()
        if config.kind == "none":
            raise InputError("memory.kind is none. Leave the module out instead.")
        if width % config.heads:
            raise InputError(
                f"memory.heads is {config.heads}. Give a divisor of the width, {width}."
            )

        self.width = width
        self.capacities = short, long, group = config.capacities
        self.summariser = Summariser(width, config) if group > 1 and long else None
        self.ages = nn.Embedding(short + long, width)
        nn.init.normal_(self.ages.weight, std=0.2)
        self.temporal = _encoder(width, config, config.temporal_layers)
        self.retrieve = QueryLayer(
            width, width, config.heads, width // config.heads, config.ffn_factor * width
        )
        self.norm = nn.LayerNorm(width)
        # SAMP acts on what it retrieves, with no gate.
        self.gate = (
            None if config.kind == "fifo" else feed_forward(2 * width, width, width)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        """Maps the tokens of one episode from its start, [steps, width], to the same."""
        return self.fuse(tokens, *self.replay(tokens))

    def replay(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The bank that each step reads, [steps, capacity, width], and its mask.

        Values and gradients are those of a run step by step. Which tokens form a group
        is known beforehand, so all summaries are computed at once.
        """
        if tokens.dim() != 2 or tokens.shape[1] != self.width or not len(tokens):
            raise InputError(
                f"the tokens have shape {list(tokens.shape)}. "
                f"Give one episode, as [steps, {self.width}]."
            )

        bank = TokenBank(self.width, *self.capacities, device=tokens.device)
        if self.summariser is not None and len(tokens) > bank.short:
            grouped = tokens[: len(tokens) // bank.group * bank.group]
            groups = grouped.unflatten(0, (-1, bank.group))
            summaries = iter(self.summariser(groups).split(1))
            bank.summarise = lambda _: next(summaries)

        reads = []
        for token in tokens.split(1):
            reads.append(bank.read())
            bank.insert(token)
        banks, masks = zip(*reads, strict=True)
        return torch.stack(banks), torch.stack(masks)

    def fuse(self, tokens: Tensor, banks: Tensor, masks: Tensor) -> Tensor:
        """Retrieves for each token [batch, width] from its bank, and gates the two."""
        ages = masks.sum(1, keepdim=True) - masks.cumsum(1)
        # The empty places come last, so causal attention never sees them.
        context = self.temporal(banks + self.ages(ages.long()))
        hidden = (1 - masks[:, None]) * HIDDEN_SCORE
        retrieved = self.norm(self.retrieve(tokens, context, hidden))

        # An empty bank leaves the token as it is.
        share = masks[:, :1]
        if self.gate is not None:
            share = share * self.gate(torch.cat([retrieved, tokens], 1)).sigmoid()
        fused: Tensor = share * retrieved + (1 - share) * tokens
        return fused

    def remember(
        self, token: Tensor, bank: Tensor, bank_mask: Tensor
    ) -> dict[str, Tensor]:
        """One step, as a bundle's `remember` graph."""
        return {"fused": self.fuse(token, bank[None], bank_mask[None])}

    def banks(self) -> dict[str, Bank]:
        """A bundle's `memory`."""
        return {"bank": Bank("token", *self.capacities, summarise=self.summariser)}


def _encoder(width: int, config: MemoryConfig, layers: int) -> nn.Sequential:
    hidden = config.ffn_factor * width
    stack = [CausalLayer(width, config.heads, hidden) for _ in range(layers)]
    return nn.Sequential(*stack, nn.LayerNorm(width))
