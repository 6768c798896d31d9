"""The rule by which a bank of tokens forgets, as docs/bundles.md states it.

Training and export both use it, and the daemon's bank is checked against it.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

NO_MERGE = -1
# Similarities this close may be ranked either way by another machine's rounding.
NEAR_TIE = 1e-5


class TokenBank:
    """One episode's short and long bank. Read it first, and insert afterwards.

    Tokens are [1, width]. `summarise` turns [group, width] into one token. Gradients
    pass through all that the bank holds, but not through the choice of a pair.
    """

    def __init__(
        self,
        width: int,
        short: int,
        long: int,
        group: int = 1,
        summarise: Callable[[Tensor], Tensor] | None = None,
        device: torch.device | None = None,
        near_tie: float = NEAR_TIE,
    ) -> None:
        self.short, self.long, self.group = short, long, group
        self.summarise, self.near_tie = summarise, near_tie
        self.short_tokens: list[Tensor] = []
        self.long_tokens: list[Tensor] = []
        self._zeros = torch.zeros(short + long, width, device=device)

    def read(self) -> tuple[Tensor, Tensor]:
        """The tokens [long + short, width], oldest first and then zeros, and the mask."""
        held = [*self.long_tokens, *self.short_tokens]
        mask = torch.arange(len(self._zeros), device=self._zeros.device) < len(held)
        return torch.cat([*held, self._zeros[len(held) :]]), mask.float()

    def insert(self, token: Tensor, prefer: int = NO_MERGE) -> int:
        """Returns the place of the older token that was merged, or `NO_MERGE`.

        In a near-tie, the pair at `prefer` is merged.
        """
        if not self.short:
            return self._keep(token, prefer)

        merged = NO_MERGE
        if len(self.short_tokens) == self.short:
            leaving = torch.cat(self.short_tokens[: self.group])
            del self.short_tokens[: self.group]
            if self.long:
                summary = self.summarise(leaving) if self.summarise else leaving
                merged = self._keep(summary, prefer)
        self.short_tokens.append(token)
        return merged

    def _keep(self, summary: Tensor, prefer: int) -> int:
        tokens, place = self.long_tokens, NO_MERGE
        if len(tokens) == self.long:
            place = _most_similar(
                torch.cat(tokens).detach().float(), prefer, self.near_tie
            )
            tokens[place : place + 2] = [(tokens[place] + tokens[place + 1]) / 2]
        tokens.append(summary)
        return place


def steps_for_merges(short: int, long: int, group: int, merges: int) -> int:
    """The inserts that it takes to merge, or with no long bank to drop, so many times."""
    return short + 1 + group * (long + merges - 1)


def _most_similar(tokens: Tensor, prefer: int, near_tie: float) -> int:
    similarity = functional.cosine_similarity(tokens[:-1], tokens[1:])
    best = int(similarity.argmax())
    if prefer != NO_MERGE and similarity[best] - similarity[prefer] <= near_tie:
        return prefer
    return best
