"""Reads and rewrites recordings with the MCAP project's own libraries."""

import json
from collections import defaultdict
from pathlib import Path

from mcap.reader import make_reader
from mcap.writer import Writer
from mcap_ros2.decoder import DecoderFactory


def read(path):
    """Decoded messages by topic and tick."""
    topics = defaultdict(dict)
    with Path(path).open("rb") as file:
        reader = make_reader(
            file, validate_crcs=True, decoder_factories=[DecoderFactory()]
        )
        for _, channel, message, decoded in reader.iter_decoded_messages():
            topics[channel.topic][message.sequence] = decoded
    return topics


def header(path):
    with Path(path).open("rb") as file:
        return json.loads(next(make_reader(file).iter_metadata()).metadata["json"])


def rewrite(source, target, edit):
    """Copies a recording through `edit(topic, tick, data)`, which drops a message with None."""
    with source.open("rb") as file, target.open("wb") as out:
        reader, writer = make_reader(file), Writer(out)
        writer.start(profile="ros2")
        header, outcome = reader.iter_metadata()
        writer.add_metadata(header.name, header.metadata)

        channels = {}
        for schema, channel, message in reader.iter_messages(log_time_order=False):
            if channel.topic not in channels:
                schema_id = writer.register_schema(
                    schema.name, schema.encoding, schema.data
                )
                channels[channel.topic] = writer.register_channel(
                    channel.topic, "cdr", schema_id
                )
            if data := edit(channel.topic, message.sequence, message.data):
                time = message.log_time
                writer.add_message(
                    channels[channel.topic], time, data, time, message.sequence
                )

        writer.add_metadata(outcome.name, outcome.metadata)
        writer.finish()


def nanoseconds(time):
    return time.sec * 10**9 + time.nanosec


def commands(topics):
    """The waypoints that each tick sent."""
    sent = topics["/joint_commands"].items()
    return {tick: [list(point.positions) for point in c.points] for tick, c in sent}


def events(path):
    """Each event with its tick. A tick may have several."""
    with Path(path).open("rb") as file:
        reader = make_reader(file, decoder_factories=[DecoderFactory()])
        return [
            (message.sequence, json.loads(decoded.data))
            for *_, message, decoded in reader.iter_decoded_messages(["/events"])
        ]


def chunks(path):
    """The offset and length of each, in order."""
    with Path(path).open("rb") as file:
        indexes = make_reader(file).get_summary().chunk_indexes
    return [(index.chunk_start_offset, index.chunk_length) for index in indexes]


def damage(path, places):
    """Flips a byte in the middle of each of these chunks."""
    content = bytearray(path.read_bytes())
    for offset, length in places:
        content[offset + length // 2] ^= 0xFF
    path.write_bytes(content)
