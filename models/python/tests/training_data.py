"""Data for the tests of training: altered recordings, and made-up episodes."""

import json
from functools import partial

import numpy as np
import torch
from mcap.records import Channel, Message, Metadata, Schema
from mcap.stream_reader import StreamReader
from mcap.writer import Writer

from tactus_policy.data.dataset import gather
from tactus_policy.data.episodes import Episode, Joints, Rig
from tactus_policy.interface import Camera

TINY = ("--preset", "tiny", "--threads", "1")
JOINTS = Joints(("elbow", "wrist", "gripper"), ("rad", "rad", "m"))
RIG = Rig(10.0, (Camera("side", (8, 8), (0, 0, 8, 8), (8, 8)),), JOINTS, JOINTS)


def rewrite(source, target, header=(), outcome=(), drop=lambda topic, tick: False):
    """Copies a recording with other metadata fields and fewer messages."""
    changes = {"tactus.header": header, "tactus.outcome": outcome}
    schemas, channels = {}, {}
    with source.open("rb") as reading, target.open("wb") as writing:
        writer = Writer(writing)
        writer.start()
        for record in StreamReader(reading).records:
            match record:
                case Schema(id=key, name=name, encoding=encoding, data=data):
                    schemas[key] = writer.register_schema(name, encoding, data)
                case Channel(id=key, topic=topic, message_encoding=encoding):
                    schema = schemas[record.schema_id]
                    channels[key] = (
                        topic,
                        writer.register_channel(topic, encoding, schema),
                    )
                case Message(channel_id=key, log_time=time, sequence=tick):
                    if not drop(channels[key][0], tick):
                        writer.add_message(
                            channels[key][1], time, record.data, time, tick
                        )
                case Metadata(name=name) if changes.get(name) is not None:
                    fields = json.loads(record.metadata["json"]) | dict(changes[name])
                    writer.add_metadata(name, {"json": json.dumps(fields)})
        writer.finish()


def shorten(recordings, folder, ticks=20, header=()):
    """The start of each recording, which is quick to read and to learn from."""
    folder.mkdir(exist_ok=True)
    for path in recordings.glob("*.mcap"):
        outcome = {"ticks": ticks}
        rewrite(path, folder / path.name, header, outcome, lambda _, t: t >= ticks)
    return folder


def made_up(index, ticks, first_action=0, **fields):
    """Random joints. A frame's first pixel holds the episode's index and the tick."""
    generator = torch.Generator().manual_seed(index)
    fields = {
        "name": f"episode {index}",
        "rig": RIG,
        "state": torch.randn(ticks, 3, generator=generator),
        "actions": torch.randn(ticks - first_action, 3, generator=generator),
        "frames": partial(_frames, index, ticks),
    } | fields
    return Episode(first_action=first_action, **fields)


def dataset_of(episodes, folder, instruction=None):
    return gather([_Listed(episodes)], folder, instruction)


def _frames(index, ticks):
    for tick in range(ticks):
        yield np.broadcast_to(np.uint8([index, tick, 0]), (1, 8, 8, 3))


class _Listed(list):
    episode = list.__getitem__
    remedy = "List some."
