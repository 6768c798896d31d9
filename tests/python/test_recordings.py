"""A live run's recording, as other tools read it and as replay judges it after an edit."""

import struct

import episode_files
import pytest
from conftest import Lab
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("live"))
    try:
        lab.run(extra="[sim.inject]\nplanner_delay_ms = [0, 200]")
        lab.ask("start")
        lab.wait_for(lambda status: status["tick"] >= 45)
    finally:
        lab.close()
    (path,) = lab.folder.glob("sessions/*/episode-000001.mcap")
    return path


def replay_edited(lab, recording, edit):
    edited = recording.with_name("edited.mcap")
    episode_files.rewrite(recording, edited, edit)
    return lab.tactus("replay", edited)


def test_mcap_ros2_support_decodes_every_message(recording):
    topics = episode_files.read(recording)
    ticks = list(range(len(topics["/tick"])))

    assert len(ticks) >= 45
    for topic in (
        "/tick",
        "/camera/side",
        "/camera/wrist",
        "/joint_states",
        "/joint_setpoints",
    ):
        assert list(topics[topic]) == ticks
    image = topics["/camera/side"][0]
    assert (image.encoding, len(image.data)) == ("rgb8", image.width * image.height * 3)

    tick, plan = next(iter(topics["/plan"].items()))
    offset = (tick - plan.planned_at_tick) * 8
    action = list(plan.actions[offset : offset + 8])
    assert list(topics["/action"][tick].position) == action
    assert list(topics["/joint_commands"][tick].points[0].positions) == action
    assert "shutting down" in topics["/events"][ticks[-1]].data


def test_standard_messages_are_defined_as_in_ros_2(recording):
    ros = get_typestore(Stores.ROS2_JAZZY)
    with AnyReader([recording]) as reader:
        standard = [
            c.msgtype for c in reader.connections if not c.msgtype.startswith("tactus_")
        ]
        assert len(set(standard)) == 5
        for name in standard:
            assert reader.typestore.hash_rihs01(name) == ros.hash_rihs01(name)


def test_untouched_copy_replays_exactly(lab, recording):
    code, replay = replay_edited(lab, recording, lambda topic, tick, data: data)

    assert (code, replay["first_divergence"], replay["incomplete"]) == (0, None, None)


def test_one_altered_pixel_is_found_at_its_tick(lab, recording):
    def edit(topic, tick, data):
        if (topic, tick) == ("/camera/wrist", 23):
            return data[:-4000] + bytes([data[-4000] ^ 0x40]) + data[-3999:]
        return data

    code, replay = replay_edited(lab, recording, edit)
    assert (code, replay["first_divergence"]) == (1, 23)


def test_one_altered_joint_is_found_at_its_tick(lab, recording):
    position = episode_files.read(recording)["/joint_states"][31].position[3]

    def edit(topic, tick, data):
        if (topic, tick) == ("/joint_states", 31):
            return data.replace(
                struct.pack("<d", position), struct.pack("<d", position + 1e-4)
            )
        return data

    code, replay = replay_edited(lab, recording, edit)
    assert (code, replay["first_divergence"]) == (1, 31)


def test_replay_stops_at_a_gap(lab, recording):
    code, replay = replay_edited(
        lab, recording, lambda _, tick, data: None if tick == 12 else data
    )

    assert (code, replay["ticks"], replay["first_divergence"]) == (1, 12, None)
    assert "tick 12 is missing" in replay["incomplete"]
