"""Reads `meta/info.json`, which describes a LeRobot dataset."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tactus_policy.data.layout import Column, Size
from tactus_policy.errors import InputError

STATE = "observation.state"
ACTION = "action"
PICTURES = ("image", "video")


@dataclass(frozen=True)
class Info:
    rate_hz: float
    episodes: int
    state: Column
    action: Column
    cameras: dict[str, Size]  # those in colour, by key
    other_cameras: tuple[str, ...]  # such as those for depth
    videos: frozenset[str]  # the other cameras' pictures are in the data files
    data_path: str  # templates
    video_path: str

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / "meta" / "info.json"
        if not path.is_file():
            raise InputError(
                f"{path} is missing. Give the folder of a LeRobot dataset; "
                "`hf download --repo-type dataset NAME --local-dir FOLDER` fetches one."
            )
        try:
            return cls._from_fields(folder, json.loads(path.read_bytes()))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is damaged ({type(error).__name__}: {error}). "
                "Copy the dataset again."
            ) from error

    @classmethod
    def _from_fields(cls, folder: Path, fields: dict[str, Any]) -> Self:
        version = fields["codebase_version"]
        if not version.startswith("v3."):
            raise InputError(
                f"{folder} is a LeRobot dataset of version {version}, and only v3 is "
                "read. LeRobot's convert_dataset_v21_to_v30 converts one of v2.1."
            )
        if storage := fields.get("storage_format"):
            raise InputError(
                f"{folder} is stored as {storage}. Give a dataset in LeRobot's "
                "default form, Parquet and MP4."
            )
        if not 0 < fields["fps"] < math.inf:
            raise ValueError(f"fps is {fields['fps']}")

        features = fields["features"]
        for key in (STATE, ACTION):
            if key not in features or len(features[key]["shape"]) != 1:
                raise InputError(
                    f"{folder} has no row of values named {key}. Give a dataset with "
                    f"the joints in {STATE} and their commands in {ACTION}."
                )
        cameras = {key: size for key in features if (size := _size(features[key]))}
        # A template with other fields fails here, and not at the first episode.
        data_path, video_path = fields["data_path"], fields.get("video_path") or ""
        for template in (data_path, video_path):
            template.format(chunk_index=0, file_index=0, video_key="")

        return cls(
            float(fields["fps"]),
            int(fields["total_episodes"]),
            _column(features[STATE]),
            _column(features[ACTION]),
            cameras,
            tuple(
                key
                for key, feature in features.items()
                if feature["dtype"] in PICTURES and key not in cameras
            ),
            frozenset(key for key in cameras if features[key]["dtype"] == "video"),
            data_path,
            video_path,
        )


def _column(feature: dict[str, Any]) -> Column:
    (width,), names = feature["shape"], feature.get("names") or []
    if isinstance(names, dict):
        groups = [group for group in names.values() if isinstance(group, list)]
        names = [name for group in groups for name in group]
    # Some datasets name the axis here, and not its values.
    if len(names) != width:
        return Column(width)
    return Column(width, tuple(name.removesuffix(".pos") for name in names))


def _size(feature: dict[str, Any]) -> Size | None:
    """A colour camera's size. Datasets have the channels either first or last."""
    if feature["dtype"] not in PICTURES:
        return None
    details = (feature.get("info") or {}) | (feature.get("video_info") or {})
    if details.get("is_depth_map") or details.get("video.is_depth_map"):
        return None

    match feature["shape"]:
        case [height, width, 3] | [3, height, width]:
            return width, height
    return None
