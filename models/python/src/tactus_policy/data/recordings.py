"""Reads the daemon's MCAP recordings as episodes to learn from."""

import json
import struct
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from mcap.exceptions import EndOfFile, InvalidMagic, McapError
from mcap.records import Channel, Message, Metadata, Schema
from mcap.stream_reader import CRCValidationError, StreamReader
from mcap_ros2.decoder import DecoderFactory
from torch import Tensor
from zstandard import ZstdError

from tactus_policy.data.episodes import Episode, Joints, Rig, Unusable
from tactus_policy.errors import InputError
from tactus_policy.interface import Camera

FORMAT = 1
HOW_TO_RECORD = "Record some with `tactus demonstrate --record DIR`."
CAMERA = "/camera/"

# By topic: each message's tick and decoded content.
Topics = dict[str, list[tuple[int, Any]]]


class Recordings:
    """A folder of recordings, as a source of episodes."""

    remedy = HOW_TO_RECORD
    unused_cameras: tuple[str, ...] = ()

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise InputError(
                f"{folder} is not a folder of recordings or a LeRobot dataset. "
                f"{HOW_TO_RECORD}"
            )
        self.paths = sorted(folder.glob("*.mcap"))
        if not self.paths:
            raise InputError(
                f"{folder} holds no .mcap recordings, and no meta/info.json of a "
                f"LeRobot dataset. {HOW_TO_RECORD}"
            )

    def __len__(self) -> int:
        return len(self.paths)

    def episode(self, index: int) -> Episode:
        return read_episode(self.paths[index], to_imitate=True)


def read_episode(path: Path, to_imitate: bool = False) -> Episode:
    """Without `to_imitate`, sound observations will do, whatever the arm did."""
    metadata: dict[str, Any] = {}
    topics: Topics = defaultdict(list)
    with _naming(path):
        for record in _records(path):
            if isinstance(record, Metadata):
                metadata[record.name] = json.loads(record.metadata["json"])
            else:
                wanted = record.topic in ("/joint_states", "/action", "/events")
                content = record.decode() if wanted else None
                topics[record.topic].append((record.message.sequence, content))
        label = _label(path)
        if label and "tactus.outcome" in metadata:
            metadata["tactus.outcome"]["success"] = label == "success"
        if to_imitate:
            _check_conduct(metadata)
        return _assemble(path, metadata, topics)


def _label(path: Path) -> str | None:
    """The newest, which outweighs the simulator's verdict. A line may be cut short."""
    labels = path.with_suffix(".labels.jsonl")
    lines = labels.read_bytes().splitlines() if labels.exists() else []
    for line in reversed(lines):
        with suppress(ValueError):
            return str(json.loads(line)["label"])
    return None


def _check_conduct(metadata: dict[str, Any]) -> None:
    """Older recordings lack some of these fields."""
    header, outcome = metadata["tactus.header"], metadata.get("tactus.outcome", {})
    if header.get("dry_run"):
        raise Unusable("from a dry run")
    if (header.get("policy") or {}).get("raw_actions"):
        raise Unusable("from `tactus serve`")
    if outcome.get("fault"):
        raise Unusable("ended by a fault")
    if outcome.get("waited_ticks"):
        raise Unusable("with waits for a plan")


def _frames(path: Path, cameras: tuple[Camera, ...]) -> Iterator[np.ndarray]:
    by_topic = {CAMERA + camera.name: camera for camera in cameras}
    waiting: dict[str, deque[np.ndarray]] = {topic: deque() for topic in by_topic}
    with _naming(path):
        for record in _records(path):
            if isinstance(record, _Encoded) and record.topic in by_topic:
                picture = _picture(record.decode(), by_topic[record.topic])
                waiting[record.topic].append(picture)
                if all(waiting.values()):
                    yield np.stack([queue.popleft() for queue in waiting.values()])


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{path} is not a Tactus recording of format {FORMAT} "
            f"({type(error).__name__}: {error}). Move it out of the folder."
        ) from error


class _Encoded(NamedTuple):
    """A message. Decoding takes most of the time, so a pass decodes what it needs."""

    channel: Channel
    schema: Schema | None
    message: Message

    @property
    def topic(self) -> str:
        return self.channel.topic

    def decode(self) -> Any:
        if self.schema is None:
            raise ValueError(f"{self.topic} has no schema")
        try:
            return _decoder(self.channel, self.schema)(self.message.data)
        except struct.error as error:
            raise ValueError(f"a message of {self.topic} is cut short") from error


def _records(path: Path) -> Iterator[Metadata | _Encoded]:
    schemas: dict[int, Schema] = {}
    channels: dict[int, Channel] = {}
    with path.open("rb") as stream:
        try:
            for record in StreamReader(stream, validate_crcs=True).records:
                if isinstance(record, Message):
                    channel = channels[record.channel_id]
                    yield _Encoded(channel, schemas.get(channel.schema_id), record)
                elif isinstance(record, Schema):
                    schemas[record.id] = record
                elif isinstance(record, Channel):
                    channels[record.id] = record
                elif isinstance(record, Metadata) and record.name.startswith("tactus."):
                    yield record
        except InvalidMagic as error:
            raise ValueError("not an MCAP file") from error
        except (EndOfFile, struct.error) as error:
            raise Unusable("unfinished") from error
        except (McapError, CRCValidationError, ZstdError) as error:
            raise Unusable("damaged") from error


# Parsing a schema costs as much as decoding hundreds of messages.
_decoders: dict[bytes, Any] = {}


def _decoder(channel: Channel, schema: Schema) -> Any:
    if schema.data not in _decoders:
        decoder = DecoderFactory().decoder_for(channel.message_encoding, schema)
        if decoder is None:
            raise ValueError(f"{channel.topic} is not CDR with a ros2msg schema")
        _decoders[schema.data] = decoder
    return _decoders[schema.data]


def _assemble(path: Path, metadata: dict[str, Any], topics: Topics) -> Episode:
    header = metadata["tactus.header"]
    if header["format"] != FORMAT:
        raise ValueError(f"its format is {header['format']}")
    rig = _rig(header)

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
    for camera in rig.cameras:
        _every_tick(topics[CAMERA + camera.name], ticks)

    scene: dict[str, Any] = next(
        (event for _, event in events if event["event"] == "scene"), {}
    )
    return Episode(
        name=str(path),
        rig=rig,
        state=_positions(_every_tick(topics["/joint_states"], ticks), rig.state),
        actions=_positions(_every_tick(topics["/action"], labelled), rig.action),
        frames=partial(_frames, path, rig.cameras),
        instruction=header.get("instruction"),
        first_action=first_action,
        decisions=tuple(tick for tick, event in events if event["event"] == "decision"),
        scene={key: value for key, value in scene.items() if key != "event"},
        progress=_progress(events, ticks),
    )


def _progress(events: list[tuple[int, Any]], ticks: range) -> Tensor | None:
    """Each event's values hold until the next."""
    marks = {tick: e["values"] for tick, e in events if e["event"] == "progress"}
    if 0 not in marks:
        return None
    rows = accumulate(ticks, lambda row, tick: marks.get(tick, row), initial=marks[0])
    return torch.tensor(list(rows)[1:], dtype=torch.float32)


def _rig(header: dict[str, Any]) -> Rig:
    joints = Joints(
        tuple(joint["name"] for joint in header["joints"]),
        tuple(joint["unit"] for joint in header["joints"]),
    )
    cameras = tuple(Camera.from_dict(camera) for camera in header["cameras"])
    return Rig(float(header["rate_hz"]), cameras, joints, joints)


def _every_tick(messages: list[tuple[int, Any]], ticks: range) -> list[Any]:
    if [tick for tick, _ in messages] != list(ticks):
        raise Unusable("with gaps")
    return [message for _, message in messages]


def _picture(message: Any, camera: Camera) -> np.ndarray:
    width, height = camera.size
    if (message.encoding, message.width, message.height) != ("rgb8", width, height):
        raise ValueError(f"camera {camera.name} is not rgb8 at {width}x{height}")
    return np.frombuffer(message.data, np.uint8).reshape(height, width, 3)


def _positions(messages: list[Any], joints: Joints) -> Tensor:
    # A policy's actions come in its own order of joints, which need not be the rig's.
    rows = [dict(zip(m.name, m.position, strict=True)) for m in messages]
    return torch.tensor([[row[name] for name in joints.names] for row in rows])
