"""Arms and cameras of kind `zenoh`."""

import ctypes
import os
import signal
import time
from contextlib import contextmanager
from pathlib import Path

import episode_files
import numpy as np
import pytest
import toy_bundle
from conftest import SIM_ARM, SIM_CAMERA, until
from ros_peers import Camera, Robot

POSE = {"shoulder": 0.0, "elbow": 1.0, "gripper": 0.1}
RATE_HZ = 100
ARM = f"""
[arms.main]
kind = "zenoh"
joints = ["shoulder", "elbow"]
gripper = "gripper"
home = [0.0, 1.0]
workspace = {{ min = [-1, -1, 0], max = [1, 1, 1] }}
limits = {{ min = [-2, -2], max = [2, 2], velocity = [1, 1], acceleration = [4, 4], jerk = [200, 200] }}

[arms.main.zenoh]
state_key = "robot/joint_states"
command_key = "robot/arm/command"
rate_hz = {RATE_HZ}
max_gap_s = 0.2
links = [{{ a = 0, alpha = 0, d = 0.2 }}, {{ a = 0.3, alpha = 0, d = 0 }}]
tool = [0.3, 0, 0]
gripper = {{ command_key = "robot/gripper/command", width_m = 0.1 }}
"""
CAMERA = """
[cameras.side]
kind = "zenoh"
size = [256, 192]
fps = 30
zenoh = { key = "camera/image_raw", latency_ms = 20 }
"""


def assert_within_limits_and_at_rest(setpoints):
    padded = np.array([setpoints[0]] * 3 + setpoints + [setpoints[-1]] * 3)
    for order, limit in [(1, 1), (2, 4), (3, 200)]:
        assert (
            np.abs(np.diff(padded, order, axis=0)).max() * RATE_HZ**order
            <= limit * 1.001
        )


def run_arm(lab, turn, **options):
    robot = Robot(POSE)
    bundle = toy_bundle.write(lab.folder / "toy", pose=POSE, turn=turn, **options)
    lab.run(bundle, devices=ARM + SIM_CAMERA, peers=[robot])
    return robot


def test_robot_gets_only_setpoints_within_its_limits_and_only_while_it_moves(lab):
    robot = run_arm(lab, ("shoulder", 0.015), noise=0.005)
    time.sleep(0.3)
    assert not robot.setpoints

    assert lab.carry_out("start")["state"] == "idle"
    assert robot.pose["shoulder"] == pytest.approx(0.45, abs=0.05)
    assert lab.carry_out("home")["reason"] == "at home"
    assert robot.pose == pytest.approx(POSE, abs=1e-3)
    assert_within_limits_and_at_rest(robot.setpoints)


@contextmanager
def suspended(thread):
    """Stops one thread of a child process, as a debugger does."""
    ptrace = ctypes.CDLL(None).ptrace
    seize, interrupt, detach, any_thread = 0x4206, 0x4207, 17, 0x40000000
    assert (
        ptrace(seize, thread, None, None) == ptrace(interrupt, thread, None, None) == 0
    )
    os.waitpid(thread, any_thread)
    yield
    assert ptrace(detach, thread, None, None) == 0


def test_no_setpoint_is_lost_while_zenohs_sending_thread_gets_no_cpu(lab):
    robot = run_arm(lab, ("shoulder", 0.015), max_steps=20)
    threads = Path(f"/proc/{lab.daemon.pid}/task").glob("*/comm")
    (sender,) = (int(t.parent.name) for t in threads if t.read_text().startswith("tx-"))
    lab.ask("start")
    lab.wait_for(lambda status: status["tick"] > 8)

    with suspended(sender):
        time.sleep(0.08)

    lab.wait_for(lambda status: status["state"] in ("idle", "fault"))
    assert_within_limits_and_at_rest(robot.setpoints)


def test_gripper_follows_the_policy(lab):
    robot = run_arm(lab, ("gripper", -0.002))
    lab.carry_out("start")

    assert robot.pose["gripper"] == pytest.approx(0.04, abs=0.005)


def test_silence_in_mid_run_brakes_the_robot_and_latches(lab):
    robot = run_arm(lab, ("shoulder", 0.015), max_steps=60)
    lab.ask("start")
    lab.wait_for(lambda status: status["tick"] > 10)
    robot.silent = True

    status = lab.wait_for(lambda status: status["state"] != "running")
    assert "no JointState on robot/joint_states" in status["reason"]
    assert lab.carry_out("recover")["state"] == "fault"
    assert_within_limits_and_at_rest(robot.setpoints)

    robot.silent = False
    until(lambda: lab.carry_out("recover")["state"] == "idle")


def test_next_motion_starts_from_the_last_setpoint_of_a_robot_that_sags(lab):
    robot = run_arm(lab, ("shoulder", 0.01))
    lab.carry_out("start")
    robot.pose["shoulder"] -= 0.04
    time.sleep(0.3)

    assert lab.carry_out("home")["reason"] == "at home"
    assert_within_limits_and_at_rest(robot.setpoints)


def test_robot_that_is_already_moving_is_not_engaged(lab):
    robot = run_arm(lab, ("shoulder", 0.0))
    robot.drift = 0.005
    until(lambda: robot.pose["shoulder"] > 0.1)

    assert "already moving" in lab.carry_out("home")["reason"]
    assert not robot.setpoints


def test_setpoints_do_not_resume_at_speed_after_a_gap(lab):
    run_arm(lab, ("shoulder", 0.015), max_steps=60)
    lab.ask("start")
    lab.wait_for(lambda status: status["tick"] > 10)
    lab.daemon.send_signal(signal.SIGSTOP)
    time.sleep(0.22)
    lab.daemon.send_signal(signal.SIGCONT)

    assert lab.wait_for(lambda status: status["state"] != "running")["state"] == "fault"


def test_arm_without_every_limit_is_refused(lab):
    lab.write_rig(devices=ARM.replace(", jerk = [200, 200]", "") + SIM_CAMERA)
    code, result = lab.tactus("run", "--config", "rig.toml")

    assert code == 78 and "arms.main.limits.jerk" in result["error"]


def run_camera(lab):
    camera = Camera()
    bundle = toy_bundle.write(lab.folder / "toy", max_steps=450)
    lab.run(bundle, devices=SIM_ARM + CAMERA, peers=[camera])
    return camera


@pytest.mark.parametrize("failure", ["silent", "frozen"])
def test_camera_that_ceases_or_repeats_itself_ends_the_episode_and_can_return(
    lab, failure
):
    camera = run_camera(lab)
    until(lambda: lab.ask("start")["accepted"])
    lab.wait_for(lambda status: status["tick"] > 5)
    setattr(camera, failure, True)

    status = lab.wait_for(lambda status: status["state"] != "running")
    assert "cameras.side sends no fresh frames" in status["reason"]
    assert status["last_episode"]["success"] is None

    setattr(camera, failure, False)
    lab.carry_out("recover")
    until(lambda: lab.ask("start")["accepted"])
    lab.wait_for(lambda status: status["episode"] == 2 and status["tick"] > 3)
    lab.close()

    image = episode_files.read(status["last_episode"]["recording"])["/camera/side"][2]
    assert bytes(image.data) == bytes(Camera.COLOUR) * 48


def test_camera_at_half_its_rate_cannot_start_an_episode(lab):
    camera = run_camera(lab)
    camera.period = 1 / 15
    time.sleep(1)

    answer = lab.ask("start")
    assert (
        not answer["accepted"]
        and "frames a second, not 30; add light" in answer["reason"]
    )
