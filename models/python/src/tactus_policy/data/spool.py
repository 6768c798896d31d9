"""Arrays kept on disk, in files that the system removes when the process ends."""

import math
import os
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import Self

import numpy as np
import torch
from torch import Tensor

CPU = torch.device("cpu")


class Spool:
    """A file without a name. Any thread may read and write the rows reserved in it."""

    def __init__(self, folder: Path) -> None:
        file = TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        self.descriptor = file.fileno()
        self.size = 0

    def reserve(self, count: int, shape: tuple[int, ...], dtype: torch.dtype) -> "Rows":
        start, row = self.size, math.prod(shape) * dtype.itemsize
        self.size += count * row
        return Rows(self, range(start, self.size, row), shape, dtype)

    def keep(self, values: Tensor) -> "Rows":
        rows = self.reserve(len(values), values.shape[1:], values.dtype)
        _write(self, values.numpy(), rows.offsets.start)
        return rows


@dataclass(frozen=True, slots=True)
class Rows:
    """Like a tensor [rows, *shape], of which only the indexed rows are ever in memory.

    They are read and not mapped, so that they never count as the process's own.
    """

    spool: Spool
    offsets: range
    shape: tuple[int, ...]  # of one row
    dtype: torch.dtype
    device: torch.device = CPU

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, rows: Tensor | slice) -> Tensor:
        if isinstance(rows, slice):
            offsets = list(self.offsets[rows])
        else:
            offsets = [self.offsets[row] for row in rows.tolist()]
        values = torch.empty(len(offsets), *self.shape, dtype=self.dtype)
        for row, offset in zip(values.numpy(), offsets, strict=True):
            os.preadv(self.spool.descriptor, [row.data], offset)
        return values.to(self.device)

    def split(self, size: int) -> Iterator[Tensor]:
        """Every row, `size` at a time."""
        return (self[start : start + size] for start in range(0, len(self), size))

    def view(self, rows: slice, device: torch.device) -> Self:
        """Some of the rows, to be read onto `device`."""
        return replace(self, offsets=self.offsets[rows], device=device)

    def fill(self, rows: Iterable[np.ndarray]) -> None:
        for row, offset in zip(rows, self.offsets, strict=True):
            _write(self.spool, row, offset)


def _write(spool: Spool, values: np.ndarray, offset: int) -> None:
    left = np.ascontiguousarray(values).data.cast("B")
    # A nearly full disk takes a part, and fails only at the next write.
    while left:
        written = os.pwrite(spool.descriptor, left, offset)
        left, offset = left[written:], offset + written
