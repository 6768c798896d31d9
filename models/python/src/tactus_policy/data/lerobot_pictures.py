"""Decodes one episode's pictures from a LeRobot dataset's videos or tables."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Self

import av
import numpy as np
import pyarrow.parquet as pq
from PIL import Image

Reader = Callable[[], Iterator[Image.Image]]

ROWS_AT_ONCE = 16


@dataclass(frozen=True)
class Timeline:
    """When each of a video's frames shows, in order."""

    stamps: np.ndarray  # in the stream's own unit of time
    seconds: np.ndarray
    size: tuple[int, int]

    @classmethod
    def read(cls, path: Path) -> Self:
        with av.open(path) as file:
            if not file.streams.video:
                raise OSError(f"{path} holds no video")
            video = file.streams.video[0]
            packets = file.demux(video)
            stamps = np.sort([each.pts for each in packets if each.pts is not None])
            seconds = stamps * float(video.time_base or 0)
            return cls(
                stamps, seconds, (video.codec_context.width, video.codec_context.height)
            )


def from_video(path: Path, first: int, count: int) -> Iterator[Image.Image]:
    """`count` frames, from the one whose stamp is `first`."""
    with av.open(path) as file:
        video = file.streams.video[0]
        # Seeking goes by the order of decoding. The key frame found that way may show
        # after frames that need the one before it, so this aims a little early.
        file.seek(max(first - round(1 / (video.time_base or 1)), 0), stream=video)
        for frame in file.decode(video):
            if frame.pts is not None and frame.pts >= first:
                yield Image.fromarray(frame.to_ndarray(format="rgb24"))
                if not (count := count - 1):
                    return
    raise ValueError(f"{path} ends early")


def from_table(path: Path, column: str, rows: range) -> Iterator[Image.Image]:
    """The PNG or JPEG files in some rows of a column."""
    with pq.ParquetFile(path) as file:
        groups = range(file.num_row_groups)
        sizes = [file.metadata.row_group(group).num_rows for group in groups]
        starts = np.cumsum([0, *sizes]).tolist()
        needed = [
            group
            for group in groups
            if starts[group] < rows.stop and rows.start < starts[group + 1]
        ]

        batches = file.iter_batches(ROWS_AT_ONCE, needed, [column], use_threads=False)
        cells = (cell for batch in batches for cell in batch[column])
        for row, cell in enumerate(cells, starts[needed[0]]):
            if row >= rows.stop:
                return
            if row >= rows.start:
                stored = (cell.as_py() or {}).get("bytes") or b""
                yield Image.open(BytesIO(stored)).convert("RGB")
