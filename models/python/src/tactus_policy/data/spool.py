"""Arrays kept on disk, in files that the system removes when the process ends."""

import math
import os
import weakref
from collections.abc import Callable, Iterable, Sequence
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
        offsets: Sequence[int]
        if isinstance(rows, slice):
            offsets = self.offsets[rows]
        else:
            offsets = [self.offsets[row] for row in rows.tolist()]
        values = torch.empty(len(offsets), *self.shape, dtype=self.dtype)

        array = values.numpy()
        if isinstance(offsets, range) and offsets.step == array.strides[0]:
            _read(self.spool, array, offsets.start)
        else:
            for row, offset in zip(array, offsets, strict=True):
                _read(self.spool, row, offset)
        return values.to(self.device)

    def view(self, rows: slice, device: torch.device) -> Self:
        """Some of the rows, to be read onto `device`."""
        return replace(self, offsets=self.offsets[rows], device=device)

    def fill(self, rows: Iterable[np.ndarray]) -> None:
        """Raises `ValueError` unless they have the number and shape reserved."""
        for row, offset in zip(rows, self.offsets, strict=True):
            if row.shape != self.shape:
                raise ValueError(f"one has the shape {row.shape}, not {self.shape}")
            _write(self.spool, row, offset)


def _read(spool: Spool, values: np.ndarray, offset: int) -> None:
    _transfer(os.preadv, spool, values, offset)


def _write(spool: Spool, values: np.ndarray, offset: int) -> None:
    _transfer(os.pwritev, spool, np.ascontiguousarray(values), offset)


def _transfer(
    call: Callable[..., int], spool: Spool, values: np.ndarray, offset: int
) -> None:
    left = values.reshape(-1).view(np.uint8)
    # One call moves at most 2 GB, and less on a nearly full disk.
    while len(left):
        moved = call(spool.descriptor, [left], offset)
        if not moved:
            raise EOFError("rows were read before they were written")
        left, offset = left[moved:], offset + moved
