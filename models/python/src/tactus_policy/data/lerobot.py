"""Reads a LeRobot v3 dataset as episodes to learn from, without LeRobot."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image
from torch import Tensor

from tactus_policy.data import lerobot_pictures as pictures
from tactus_policy.data.episodes import Episode, Rig, Unusable
from tactus_policy.data.layout import (
    Conversion,
    Layout,
    Size,
    check_distinct,
    short_name,
    unchanged,
)
from tactus_policy.data.lerobot_info import ACTION, STATE, Info
from tactus_policy.errors import InputError

NUMBERS = [STATE, ACTION, "timestamp", "frame_index", "episode_index", "task_index"]
# How far from its tick a row or a picture may be, in ticks.
JITTER = 0.25


class LeRobotDataset:
    """A `Source`. Its pictures are resized to `image_size`."""

    remedy = "If files are missing or unreadable, copy or download the dataset again."

    def __init__(self, folder: Path, layout: Layout, image_size: Size) -> None:
        self._folder = folder
        self._info = info = Info.read(folder)
        if not info.cameras:
            raise InputError(f"{folder} has no colour camera. Give a dataset with one.")

        self._cameras = layout.cameras(info.cameras, sized=False) or {
            key: unchanged(key, size) for key, size in info.cameras.items()
        }
        check_distinct(self._cameras)
        self.unused_cameras = tuple(
            short_name(key)
            for key in (*info.cameras, *info.other_cameras)
            if key not in self._cameras
        )
        self._state, self._action = layout.conversions(info.state, info.action)
        self._size = image_size
        self._rig = Rig(
            info.rate_hz,
            tuple(replace(each, size=image_size) for each in self._cameras.values()),
            self._state.joints,
            self._action.joints,
        )

        self._videos = [key for key in self._cameras if key in info.videos]
        self._entries = self._read_entries()
        self._tasks = self._read_tasks()
        # Episodes come in order, and many share each file.
        self._numbers = lru_cache(1)(partial(pq.read_table, columns=NUMBERS))
        self._timeline = lru_cache(len(self._videos))(pictures.Timeline.read)

    def __len__(self) -> int:
        return len(self._entries)

    def episode(self, index: int) -> Episode:
        entry = self._entries[index]
        name = f"episode {entry['episode_index']} of {self._folder}"
        path = self._path(self._info.data_path, entry, "data")
        with self._needing(path):
            table = self._numbers(path)

        rows = np.flatnonzero(
            table["episode_index"].to_numpy() == entry["episode_index"]
        )
        if not len(rows):
            raise Unusable("without frames")
        span = range(rows[0], rows[0] + len(rows))
        table = table.slice(span.start, len(span))
        times = table["timestamp"].to_numpy().astype(np.float64)
        in_order = np.array_equal(table["frame_index"], np.arange(entry["length"]))
        if not in_order or not self._is_steady(times, times[0]):
            raise Unusable("with gaps")

        cameras = [
            self._video(entry, key, times[0])
            if key in self._videos
            else partial(pictures.from_table, path, key, span)
            for key in self._cameras
        ]
        return Episode(
            name=name,
            rig=self._rig,
            state=_values(table[STATE], self._state),
            actions=_values(table[ACTION], self._action),
            frames=partial(_frames, name, cameras, self._size),
            instruction=self._instruction(table["task_index"]),
        )

    def _video(self, entry: dict[str, Any], key: str, delay: float) -> pictures.Reader:
        """Finds an episode's pictures in a video, without decoding any."""
        prefix, count, rate = f"videos/{key}", entry["length"], self._info.rate_hz
        path = self._path(self._info.video_path, entry, prefix, video_key=key)
        with self._needing(path):
            timeline = self._timeline(path)
        if timeline.size != self._info.cameras[key]:
            raise Unusable(f"whose {key} has another size than meta/info.json says")

        # Past its end a video goes on with the next episode.
        start = entry[f"{prefix}/from_timestamp"] + delay
        span = np.array([start, entry[f"{prefix}/to_timestamp"]]) - JITTER / rate
        first, last = timeline.seconds.searchsorted(span)
        times = timeline.seconds[first:last][:count]
        if len(times) < count or not self._is_steady(times, start):
            raise Unusable(f"with gaps in {key}")
        return partial(pictures.from_video, path, int(timeline.stamps[first]), count)

    def _is_steady(self, seconds: np.ndarray, start: float) -> bool:
        ticks = (seconds - start) * self._info.rate_hz
        return bool((abs(ticks - np.arange(len(ticks))) <= JITTER).all())

    def _instruction(self, indices: pa.ChunkedArray) -> str | None:
        """An episode whose task changes on the way has none."""
        tasks = {self._tasks.get(index) for index in indices.unique().to_pylist()}
        return (tasks.pop() or None) if len(tasks) == 1 else None

    def _path(
        self, template: str, entry: dict[str, Any], prefix: str, **keys: str
    ) -> Path:
        place = {key: entry[f"{prefix}/{key}"] for key in ("chunk_index", "file_index")}
        return self._folder / template.format(**place, **keys)

    @contextmanager
    def _needing(self, path: Path) -> Iterator[None]:
        name = path.relative_to(self._folder)
        if not path.is_file():
            raise Unusable(f"whose {name} is missing")
        try:
            yield
        except (pa.ArrowException, av.FFmpegError, OSError) as error:
            raise Unusable(f"whose {name} is unreadable") from error

    def _read_entries(self) -> list[dict[str, Any]]:
        places = ["chunk_index", "file_index"]
        times = ["from_timestamp", "to_timestamp"]
        columns = ["episode_index", "length", *(f"data/{key}" for key in places)]
        columns += [f"videos/{v}/{key}" for v in self._videos for key in places + times]

        folder = self._folder / "meta" / "episodes"
        entries = [
            entry
            for path in sorted(folder.glob("*/*.parquet"))
            for entry in _read_metadata(path, columns).to_pylist()
        ]
        whole = sum(None not in entry.values() for entry in entries)
        if not whole == len(entries) == self._info.episodes:
            raise InputError(
                f"{folder} describes {whole} episodes in full, but meta/info.json "
                f"counts {self._info.episodes}. The recording was not finalised, or "
                "files are missing; copy the dataset again."
            )
        return entries

    def _read_tasks(self) -> dict[int, str]:
        table = _read_metadata(self._folder / "meta" / "tasks.parquet", None)
        # The text is a pandas index, whose column has had several names.
        texts = [table[name] for name in table.column_names if name != "task_index"]
        return dict(enumerate(texts[0].to_pylist())) if texts else {}


def _read_metadata(path: Path, columns: list[str] | None) -> pa.Table:
    try:
        return pq.read_table(path, columns=columns)
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{path} is missing, damaged or unfinished. Copy the dataset again."
        ) from error


def _values(column: pa.ChunkedArray, conversion: Conversion) -> Tensor:
    # A single value is stored as it is, and not as a list of one.
    rows = [np.atleast_1d(row) for row in column.to_numpy()]
    if any(row.shape != conversion.gain.shape for row in rows):
        raise Unusable("with another number of joints than meta/info.json says")
    return conversion.to_rig(torch.from_numpy(np.stack(rows))).float()


def _frames(
    name: str, cameras: list[pictures.Reader], size: Size
) -> Iterator[np.ndarray]:
    try:
        for tick in zip(*(read() for read in cameras), strict=True):
            resized = [each.resize(size, Image.Resampling.BILINEAR) for each in tick]
            yield np.stack([np.asarray(each) for each in resized])
    except (pa.ArrowException, av.FFmpegError, KeyError, OSError, ValueError) as error:
        raise InputError(
            f"a picture in {name} is damaged ({error}). Copy the dataset again, or "
            "delete the episode with lerobot-edit-dataset."
        ) from error
