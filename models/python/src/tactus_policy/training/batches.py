"""Draws training batches: whole episodes, to learn at a few ticks or at all of them.

The seed and the step fix a batch's episodes, so the step is the place in the data.
"""

import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from tactus_policy.data.actions import Labels
from tactus_policy.data.dataset import Entry
from tactus_policy.data.frames import DECODERS, FrameCache
from tactus_policy.data.spool import CPU, Rows
from tactus_policy.interface import Interface
from tactus_policy.training.example import TrainingExample
from tactus_policy.training.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class Batches:
    frames: FrameCache
    labels: Labels
    interface: Interface
    recipe: Recipe
    scenes: Tensor  # [episodes, values]
    with_progress: bool = False
    stride: int = 1
    device: torch.device = CPU
    # This process's share of each batch.
    process: int = 0
    processes: int = 1

    def after(self, done: int) -> Iterator[list[TrainingExample]]:
        """The batches of the steps that are left.

        Each seeds PyTorch for its step, so the step is the generators' state as well.
        """
        last = self.recipe.steps
        ahead = math.ceil(DECODERS * self.processes / self.recipe.episodes_per_step)
        coming: deque[list[tuple[int, Future[Rows]]]] = deque()
        for step in range(done + 1, last + 1):
            for later in range(step + len(coming), min(step + ahead, last) + 1):
                coming.append([(i, self.frames.request(i)) for i in self.share(later)])

            seed = np.random.SeedSequence(
                self.recipe.seed, spawn_key=(step, self.process)
            )
            torch.manual_seed(int(seed.generate_state(1, np.uint64)[0]))
            yield [self._example(i, rows.result()) for i, rows in coming.popleft()]

    def share(self, step: int) -> list[int]:
        """This process's episodes. Steps pass over all of them in ever new orders."""
        count, size = len(self.frames.episodes), self.recipe.episodes_per_step
        places = range((step - 1) * size, step * size)[self.process :: self.processes]
        seed = self.recipe.seed
        return [int(_order(seed, p // count, count)[p % count]) for p in places]

    def _example(self, index: int, images: Rows) -> TrainingExample:
        episode, limit = self.frames.episodes[index], self.recipe.ticks_per_episode
        # Starting a few ticks late shows a strided memory every frame in time.
        late = int(torch.randint(min(self.stride, len(episode.actions)), ()))
        first = episode.first_action + late
        end = episode.first_action + len(episode.actions)
        ticks = torch.arange(first, end, self.stride)

        weights = tick_weights(ticks, episode, self.recipe)
        if limit is not None:
            ticks = ticks[weights.multinomial(min(limit, len(ticks)))].sort().values
            weights = torch.ones(len(ticks))

        seen = slice(first % self.stride, int(ticks[-1]) + 1, self.stride)
        state = self.interface.state.normalise(episode.state[seen])
        chunks = self.interface.action.normalise(self.labels.chunks(episode, ticks))
        scene = self.scenes[index].expand(len(ticks), -1)
        if self.with_progress and episode.progress:
            scene = torch.cat([scene, episode.progress[ticks]], 1)
        return TrainingExample(
            images=images.view(seen, self.device),
            state=state.to(self.device),
            drawn=(ticks // self.stride).to(self.device),
            chunks=chunks.to(self.device),
            weights=(weights / weights.mean()).to(self.device),
            instruction=episode.instruction,
            scene=scene.to(self.device),
        )


def tick_weights(ticks: Tensor, episode: Entry, recipe: Recipe) -> Tensor:
    """How much each of the ticks counts.

    Memory matters at only a few ticks, which even sampling would drown.
    """
    before, after = recipe.decision_window
    offsets = ticks[:, None] - torch.tensor(episode.decisions)
    near = ((offsets >= before) & (offsets < after)).any(1).float()

    even = (1 - recipe.decision_share) / len(ticks)
    return even + recipe.decision_share * near / near.sum().clamp(min=1)


@lru_cache(maxsize=2)
def _order(seed: int, sweep: int, count: int) -> np.ndarray:
    sequence = np.random.SeedSequence(seed, spawn_key=(sweep,))
    return np.random.default_rng(sequence).permutation(count)
