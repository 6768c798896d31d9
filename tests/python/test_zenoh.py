"""The Zenoh interface, used by Zenoh's Python client and decoded with rosbags' ROS 2 types."""

import io
import json
import time
from pathlib import Path

import numpy as np
import pytest
import toy_bundle
from conftest import until
from episode_files import nanoseconds
from PIL import Image
from ros_peers import ROS, decode


def assert_still_at_home(lab):
    states = lab.watch("joint_states")
    until(lambda: len(states) > 30)
    for sample in list(states):
        position = decode(sample, "sensor_msgs/msg/JointState").position
        assert list(position) == pytest.approx(list(toy_bundle.HOME.values()), abs=1e-5)


@pytest.mark.parametrize(
    ("mode", "send"), [("client", "put"), ("client", "ask"), ("peer", "put")]
)
def test_every_command_works_by_put_and_by_query(lab, mode, send):
    bundle = toy_bundle.write(
        lab.folder / "toy", turn=("joint1", 0.01), sound_for=30, max_steps=99
    )
    lab.run(bundle, mode=mode)
    statuses, send = lab.watch("status"), getattr(lab, send)

    send("start", '{"seed": 3}')
    lab.wait_for(lambda status: status["tick"] > 10)
    send("stop")
    stopped = lab.wait_for(lambda status: status["state"] == "idle")
    assert (stopped["reason"], stopped["last_episode"]["seed"]) == (
        "stopped by the operator",
        3,
    )

    send("home")
    lab.wait_for(
        lambda status: (status["state"], status["reason"]) == ("idle", "at home")
    )
    send("start")
    lab.wait_for(lambda status: status["state"] == "fault")
    send("recover")
    last = lab.wait_for(lambda status: status["state"] == "idle")

    def published():
        return [json.loads(sample.payload.to_bytes()) for sample in list(statuses)]

    until(lambda: published()[-1]["revision"] >= last["revision"])
    states = [status["state"] for status in published()]
    changes = [
        new for old, new in zip(["idle", *states], states, strict=False) if old != new
    ]
    stop = ["stopping", "idle"]
    assert changes == ["running", *stop, "homing", *stop, "running", "fault", *stop]


def test_bad_command_is_refused_with_its_reason_and_the_arm_stays_still(lab):
    lab.run()
    for command, payload, words in [
        ("start", '{"sead": 1}', "the nearest is `seed`"),
        ("start", '{"seed": "one"}', "seed: invalid type"),
        ("start", "go", "JSON object"),
        ("start", b"\xff\xfe", "JSON object"),
        ("start", "[" * 4000, "JSON object"),
        ("start", " " * 100_000, "at most 4096 bytes"),
        ("home", '{"speed": 9}', "unknown field `speed`"),
        ("resume", "", "use start, stop, home, recover, load, label or trials"),
    ]:
        answer = lab.ask(command, payload)
        assert not answer["accepted"] and words in answer["reason"]

    lab.put("start", '{"by_put": 1}')
    assert lab.wait_for(lambda status: "by_put" in status["refused"])["episode"] == 0
    assert_still_at_home(lab)


def test_wildcards_and_deletes_are_not_commands(lab):
    lab.run()
    assert [reply["state"] for reply in lab.get("**")] == ["idle"]
    for key in ("**", "tactus/sim/cmd/*", "tactus/*/cmd/start", "tactus/sim/cmd/sta$*"):
        lab.session.put(key, "")
        lab.get(key)
    lab.session.delete("tactus/sim/cmd/start")

    assert_still_at_home(lab)
    assert (lab.status()["episode"], lab.status()["stops"]) == (0, 0)


def test_streams_are_standard_ros_2_messages(lab):
    lab.run()
    commands, previews = lab.watch("joint_commands"), lab.watch("camera/wrist")
    boot = lab.ask("start")["status"]["boot"]
    until(lambda: len(commands) > 5 and previews)

    tags = [json.loads(sample.attachment.to_bytes()) for sample in commands[:5]]
    assert {(tag["boot"], tag["episode"]) for tag in tags} == {(boot, 1)}
    assert np.array_equal(np.diff([tag["sequence"] for tag in tags]), [1] * 4)

    command = decode(commands[0], "trajectory_msgs/msg/JointTrajectory")
    due = [nanoseconds(point.time_from_start) for point in command.points]
    assert command.joint_names == toy_bundle.JOINTS
    assert due == [66_666_667, 133_333_333, 200_000_000]
    assert tags[0]["expiry_ns"] == nanoseconds(command.header.stamp) + due[-1]

    preview = decode(previews[0], "sensor_msgs/msg/CompressedImage")
    picture = np.asarray(Image.open(io.BytesIO(preview.data.tobytes()))).astype(int)
    assert (preview.format, picture.shape) == ("jpeg", (192, 256, 3))
    assert (picture[..., 0] - picture[..., 1] > 120).any(), "the red block is in view"


def test_joint_commands_from_a_peer_do_not_move_the_arm(lab):
    lab.run(toy_bundle.write(lab.folder / "toy", max_steps=450))
    commands = lab.watch("joint_commands")
    lab.ask("start")
    sample = until(lambda: commands)[-1]

    name = "trajectory_msgs/msg/JointTrajectory"
    command, tag = decode(sample, name), json.loads(sample.attachment.to_bytes())
    for point in command.points:
        point.positions = point.positions + 0.1
        point.time_from_start.sec += 1
    tag.update(sequence=10**6, expiry_ns=tag["expiry_ns"] + 10**9)
    payload = bytes(ROS.serialize_cdr(command, name))
    lab.session.put("tactus/sim/joint_commands", payload, attachment=json.dumps(tag))
    time.sleep(0.3)

    assert_still_at_home(lab)


def test_daemon_opens_no_socket_but_its_loopback_listener(lab):
    lab.run()
    process = Path(f"/proc/{lab.daemon.pid}")
    own = {str(descriptor.readlink()) for descriptor in (process / "fd").iterdir()}

    def local_addresses(table):
        rows = [
            line.split()
            for line in (process / "net" / table).read_text().splitlines()[1:]
        ]
        return {row[1] for row in rows if f"socket:[{row[9]}]" in own}

    assert local_addresses("tcp") == {f"0100007F:{lab.port:04X}"}
    for table in ("udp", "tcp6", "udp6"):
        assert not (process / "net" / table).exists() or not local_addresses(table)


def test_stop_for_any_robot_stops_this_one(lab):
    lab.run()
    lab.ask("start")
    (answer,) = lab.get("tactus/*/cmd/stop")

    assert answer["status"]["reason"] == "stopped by the operator"


def test_cli_stop_neither_waits_for_a_silent_peer_nor_trips_over_a_foreign_reply(lab):
    lab.run(toy_bundle.write(lab.folder / "toy", max_steps=60))
    lab.ask("start")

    # Queries that are kept are never finished, so they last until their time-out: over 60 ticks.
    kept = []
    lab.session.declare_queryable("tactus/**", kept.append)
    key = "tactus/cam/status"
    lab.session.declare_queryable(key, lambda query: query.reply(key, '{"ok": true}'))
    time.sleep(0.2)

    code, status = lab.tactus("stop", "--connect", lab.endpoint)
    assert (code, status["reason"]) == (0, "stopped by the operator")
