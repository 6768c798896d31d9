"""Decodes episodes' frames to disk in the background, and keeps those that fit."""

import math
import os
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

import torch

from tactus_policy.data.dataset import Dataset, Entry
from tactus_policy.data.episodes import Unusable
from tactus_policy.data.spool import Rows, Spool
from tactus_policy.errors import InputError

DECODERS = min(8, os.cpu_count() or 1)


class FrameCache:
    """Keeps the first episodes asked for, up to `capacity` bytes.

    Any other gets a file that lasts as long as its rows are held. Nothing is evicted:
    every episode comes up once a pass, so one is worth as much as another.
    """

    def __init__(self, dataset: Dataset, folder: Path, capacity: float) -> None:
        self.episodes, self.folder, self.capacity = dataset.episodes, folder, capacity
        width, height = dataset.rig.cameras[0].size
        self.shape = (len(dataset.rig.cameras), height, width, 3)
        self.spool = Spool(folder)
        self.kept: dict[int, Future[Rows]] = {}
        self.decoders = ThreadPoolExecutor(DECODERS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.decoders.shutdown(cancel_futures=True)

    def request(self, index: int) -> Future[Rows]:
        if index in self.kept:
            return self.kept[index]

        episode = self.episodes[index]
        fits = self.spool.size + self.bytes_of(episode) <= self.capacity
        spool = self.spool if fits else Spool(self.folder)
        rows = spool.reserve(len(episode.state), self.shape, torch.uint8)
        frames = self.decoders.submit(self._decode, episode, rows)
        if fits:
            self.kept[index] = frames
        return frames

    def bytes_of(self, episode: Entry) -> int:
        return len(episode.state) * math.prod(self.shape)

    def _decode(self, episode: Entry, rows: Rows) -> Rows:
        try:
            rows.fill(episode.frames())
        except (Unusable, ValueError) as error:
            raise InputError(
                f"cannot read the {len(rows)} frames of {episode.name} ({error}). "
                "Restore it, or remove it from the data."
            ) from error
        except OSError as error:
            raise InputError(
                f"cannot copy the frames of {episode.name} to {self.folder} ({error}). "
                "If the disk is full, lower --cache-gb or give --cache another folder."
            ) from error
        return rows
