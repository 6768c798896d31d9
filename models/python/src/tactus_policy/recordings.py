"""Reads the daemon's MCAP recordings as episodes to learn from."""

import json
import struct
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from mcap.exceptions import EndOfFile, InvalidMagic, McapError
from mcap.records import Channel, Message, Metadata, Schema
from mcap.stream_reader import CRCValidationError, StreamReader
from mcap_ros2.decoder import DecoderFactory
from torch import Tensor
from tqdm import tqdm
from zstandard import ZstdError

from tactus_policy.errors import InputError
from tactus_policy.interface import Camera

FORMAT = 1
HOW_TO_RECORD = "Record some with `tactus demonstrate --record DIR`."

# By topic: each message's tick and decoded content.
Topics = dict[str, list[tuple[int, Any]]]


@dataclass(frozen=True)
class Rig:
    """What all episodes of one training run must have in common."""

    rate_hz: float
    names: tuple[str, ...]
    units: tuple[str, ...]
    cameras: tuple[Camera, ...]

    @classmethod
    def from_header(cls, header: dict[str, Any]) -> Self:
        return cls(
            float(header["rate_hz"]),
            tuple(joint["name"] for joint in header["joints"]),
            tuple(joint["unit"] for joint in header["joints"]),
            tuple(Camera.from_dict(camera) for camera in header["cameras"]),
        )


@dataclass(frozen=True)
class Episode:
    rig: Rig
    images: Tensor  # u8 [ticks, cameras, height, width, 3]
    state: Tensor  # f32 [ticks, joints]
    actions: Tensor  # f32 [labelled ticks, joints]
    first_action: int  # the tick of actions[0]
    decisions: list[int]  # ticks
    scene: dict[str, Any]  # the fields of the `scene` event; empty without one


class Unusable(Exception):
    """A recording that is no example to follow. The message is the reason."""


def read_folder(folder: Path) -> tuple[list[Episode], Counter[str]]:
    """Returns the usable episodes, and how many were left out for each reason."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder of recordings. {HOW_TO_RECORD}")
    paths = sorted(folder.glob("*.mcap"))
    if not paths:
        raise InputError(f"{folder} holds no .mcap recordings. {HOW_TO_RECORD}")

    episodes: dict[Path, Episode] = {}
    left_out: Counter[str] = Counter()
    for path in tqdm(paths, desc="reading", unit="episode", disable=None):
        try:
            episodes[path] = read_episode(path)
        except Unusable as reason:
            left_out[str(reason)] += 1
    if not episodes:
        raise InputError(
            f"no recording in {folder} is complete and successful "
            f"({describe(left_out)}). {HOW_TO_RECORD}"
        )

    _check_one_rig(episodes)
    return list(episodes.values()), left_out


def describe(left_out: Counter[str]) -> str:
    return ", ".join(f"{count} {reason}" for reason, count in sorted(left_out.items()))


def read_episode(path: Path) -> Episode:
    try:
        return _assemble(*_read_records(path))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{path} is not a Tactus recording of format {FORMAT} "
            f"({type(error).__name__}: {error}). Move it out of the folder."
        ) from error


def _read_records(path: Path) -> tuple[dict[str, Any], Topics]:
    schemas: dict[int, Schema] = {}
    decoders: dict[int, tuple[str, Any]] = {}
    metadata: dict[str, Any] = {}
    topics: Topics = defaultdict(list)

    with path.open("rb") as stream:
        try:
            for record in StreamReader(stream, validate_crcs=True).records:
                if isinstance(record, Message) and record.channel_id in decoders:
                    topic, decode = decoders[record.channel_id]
                    topics[topic].append((record.sequence, decode(record.data)))
                elif isinstance(record, Schema):
                    schemas[record.id] = record
                elif isinstance(record, Channel) and _is_needed(record.topic):
                    schema = schemas[record.schema_id]
                    decoders[record.id] = record.topic, _decoder(record, schema)
                elif isinstance(record, Metadata) and record.name.startswith("tactus."):
                    metadata[record.name] = json.loads(record.metadata["json"])
        except InvalidMagic as error:
            raise ValueError("not an MCAP file") from error
        except (EndOfFile, struct.error) as error:
            raise Unusable("unfinished") from error
        except (McapError, CRCValidationError, ZstdError) as error:
            raise Unusable("damaged") from error
    return metadata, topics


def _is_needed(topic: str) -> bool:
    wanted = ("/joint_states", "/action", "/events")
    return topic in wanted or topic.startswith("/camera/")


# Parsing a schema costs as much as decoding hundreds of messages.
_decoders: dict[bytes, Any] = {}


def _decoder(channel: Channel, schema: Schema) -> Any:
    if schema.data not in _decoders:
        decoder = DecoderFactory().decoder_for(channel.message_encoding, schema)
        if decoder is None:
            raise ValueError(f"{channel.topic} is not CDR with a ros2msg schema")
        _decoders[schema.data] = decoder
    return _decoders[schema.data]


def _assemble(metadata: dict[str, Any], topics: Topics) -> Episode:
    header = metadata["tactus.header"]
    if header["format"] != FORMAT:
        raise ValueError(f"its format is {header['format']}")
    rig = Rig.from_header(header)

    outcome = metadata.get("tactus.outcome")
    events = [(tick, json.loads(message.data)) for tick, message in topics["/events"]]
    if outcome is None:
        raise Unusable("unfinished")
    if outcome["success"] is False:
        raise Unusable("failed")
    if outcome["lost_ticks"] or any(event["event"] == "gap" for _, event in events):
        raise Unusable("with gaps")
    if not topics["/action"]:
        raise Unusable("without actions")

    ticks = range(outcome["ticks"])
    first_action = topics["/action"][0][0]
    labelled = range(first_action, first_action + len(topics["/action"]))
    if labelled.stop > ticks.stop:
        raise ValueError("it has actions after its last tick")
    if len({camera.size for camera in rig.cameras}) != 1:
        raise InputError(
            "the cameras were recorded at different sizes, but training puts them in "
            "one batch. Record with the same size for every camera."
        )
    images = [
        _pictures(_every_tick(topics[f"/camera/{camera.name}"], ticks), camera)
        for camera in rig.cameras
    ]
    scene: dict[str, Any] = next(
        (event for _, event in events if event["event"] == "scene"), {}
    )
    return Episode(
        rig=rig,
        images=torch.from_numpy(np.stack(images, 1)),
        state=_positions(_every_tick(topics["/joint_states"], ticks), rig),
        actions=_positions(_every_tick(topics["/action"], labelled), rig),
        first_action=first_action,
        decisions=[tick for tick, event in events if event["event"] == "decision"],
        scene={key: value for key, value in scene.items() if key != "event"},
    )


def _every_tick(messages: list[tuple[int, Any]], ticks: range) -> list[Any]:
    if [tick for tick, _ in messages] != list(ticks):
        raise Unusable("with gaps")
    return [message for _, message in messages]


def _pictures(messages: list[Any], camera: Camera) -> np.ndarray:
    width, height = camera.size
    if any(
        (m.encoding, m.width, m.height) != ("rgb8", width, height) for m in messages
    ):
        raise ValueError(f"camera {camera.name} is not rgb8 at {width}x{height}")
    pixels = np.frombuffer(b"".join(message.data for message in messages), np.uint8)
    return pixels.reshape(len(messages), height, width, 3)


def _positions(messages: list[Any], rig: Rig) -> Tensor:
    # A policy's actions come in its own order of joints, which need not be the rig's.
    rows = [dict(zip(m.name, m.position, strict=True)) for m in messages]
    positions = torch.tensor([[row[name] for name in rig.names] for row in rows])
    if not positions.isfinite().all():
        raise Unusable("with joint values that are not finite")
    return positions


def _check_one_rig(episodes: dict[Path, Episode]) -> None:
    first_path, first = next(iter(episodes.items()))
    for path, episode in episodes.items():
        for field, expected in vars(first.rig).items():
            found = getattr(episode.rig, field)
            if found != expected:
                raise InputError(
                    f"{path} has {field} {found}, but {first_path} has {expected}. "
                    "Keep the recordings of each rig in a folder of their own."
                )
