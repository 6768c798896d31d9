"""Draws training batches: whole episodes, and a few ticks of each to learn at."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from tactus_policy.interface import Interface
from tactus_policy.recordings import Episode
from tactus_policy.training.recipe import Recipe


@dataclass(frozen=True)
class Example:
    """One episode of a batch, in normalised units."""

    index: int
    images: Tensor  # [episode's ticks, cameras, height, width, 3]
    state: Tensor  # [episode's ticks, joints]
    ticks: Tensor  # [drawn], all different
    chunks: Tensor  # [drawn, horizon, joints]


def batches(
    episodes: list[Episode], interface: Interface, horizon: int, recipe: Recipe
) -> Iterator[list[Example]]:
    """Yields batches without end, passing over all episodes in ever new orders."""
    weights = [tick_weights(episode, recipe) for episode in episodes]
    batch = []
    while True:
        for index in torch.randperm(len(episodes)).tolist():
            episode = episodes[index]
            count = min(recipe.ticks_per_episode, len(episode.actions))
            drawn = torch.multinomial(weights[index], count)
            # A chunk that passes the end of the episode holds the last action.
            rows = (drawn[:, None] + torch.arange(horizon)).clamp(
                max=len(episode.actions) - 1
            )
            batch.append(
                Example(
                    index,
                    episode.images,
                    interface.state.normalise(episode.state),
                    drawn + episode.first_action,
                    interface.action.normalise(episode.actions[rows]),
                )
            )
            if len(batch) == recipe.episodes_per_step:
                yield batch
                batch = []


def tick_weights(episode: Episode, recipe: Recipe) -> Tensor:
    """How likely each labelled tick is to be drawn.

    Memory matters at only a few ticks, which even sampling would drown.
    """
    ticks = torch.arange(len(episode.actions)) + episode.first_action
    before, after = recipe.decision_window
    offsets = ticks[:, None] - torch.tensor(episode.decisions)
    near = ((offsets >= before) & (offsets < after)).any(1).float()

    even = (1 - recipe.decision_share) / len(ticks)
    return even + recipe.decision_share * near / near.sum().clamp(min=1)
