"""Whole episodes through the Franka, Realman and RealSense drivers."""

import math
import os
import subprocess

import episode_files
import numpy as np
import pytest
import toy_bundle
from arm_peers import Franka, Realman
from conftest import BINARY, EXAMPLE, REPOSITORY, SIM_ARM, SIM_CAMERA, until
from test_faults import assert_at_rest_after_moving

SIM_CAMERAS = EXAMPLE[EXAMPLE.index("[cameras.side]") :]
SERVO_PANIC = '[sim.inject]\npanic = { at_tick = 20, thread = "servo" }'
BAG_CAMERA = """
[cameras.side]
kind = "realsense"
size = [256, 192]
fps = 30
realsense = { bag = "side.bag", depth = true, repeat = REPEAT }
"""


def test_trained_policy_recalls_through_the_franka_driver(lab):
    with Franka() as franka:
        lab.run(devices=franka.table + SIM_CAMERAS)
        assert lab.carry_out("home")["reason"] == "at home"
        outcome = lab.episode(seed=2)

    assert (outcome["success"], outcome["fault"]) == (True, False), outcome["reason"]
    assert lab.tactus("replay", outcome["recording"])[0] == 0


def test_trained_memoact_taps_its_sequence_through_the_realman_driver(lab):
    with Realman() as realman:
        table = realman.table.replace("1.4, 0.0]", "1.7416, 3.1416]")
        table = table.replace("0.02]", "0.005]").replace("_m = 0.2", "_m = 0.12")
        bundle = REPOSITORY / "models/demo/memoact-sequence-rm65"
        realman.order("place 0 11 69 0 100 180")
        cameras = SIM_CAMERAS.replace("recall", "sequence")
        lab.run(bundle, devices=table + cameras, policy="delay_ticks = 2")
        assert lab.carry_out("home")["reason"] == "at home"
        outcome = lab.episode(seed=2)
        report = realman.order("report")

    assert (outcome["success"], outcome["fault"]) == (True, False), outcome["reason"]
    assert report["violations"] == [] and report["gripper_writes"] > 0
    lab.assert_replays(outcome)


def test_reflex_latches_and_closes_the_recording_and_only_a_new_start_moves(lab):
    bundle = toy_bundle.write(lab.folder / "toy", turn=("joint1", 0.001), max_steps=45)
    with Franka() as franka:
        lab.run(bundle, devices=franka.table + SIM_CAMERA)
        lab.carry_out("home")
        lab.ask("start")
        lab.wait_for(lambda status: status["tick"] > 8)
        franka.order("lose 25")

        status = lab.wait_for(lambda status: status["state"] != "running")
        assert status["state"] == "fault" and "reflex" in status["reason"].lower()
        assert len(status["last_episode"]["last_states"]) == 50
        assert not lab.ask("start")["accepted"]

        motions = franka.order("report")["motions"]
        assert lab.carry_out("recover")["state"] == "idle"
        assert franka.order("report")["motions"] == motions
        assert lab.carry_out("start")["reason"] == "reached max_steps, 45"
        lab.close()

    code, replay = lab.tactus("replay", status["last_episode"]["recording"])
    assert (code, replay["incomplete"], replay["outcome"]["fault"]) == (0, None, True)


@pytest.mark.parametrize(
    ("order", "words"),
    [("version 9", [" 9", " 10"]), ("begin UserStopped", ["release the user stop"])],
)
def test_check_refuses_a_franka_of_another_version_or_in_a_user_stop(lab, order, words):
    with Franka() as franka:
        franka.order(order)
        lab.write_rig(devices=franka.table + SIM_CAMERAS)
        code, result = lab.tactus("check", "--config", "rig.toml")

    (arm,) = (
        finding for finding in result["checks"] if finding["check"] == "arms.main"
    )
    assert (code, arm["ok"]) == (1, False)
    assert all(word in arm["detail"] for word in words)


def test_shutdown_finishes_the_frankas_motion(lab):
    bundle = toy_bundle.write(lab.folder / "toy", turn=("joint1", 0.01), max_steps=90)
    with Franka() as franka:
        lab.run(bundle, devices=franka.table + SIM_CAMERA)
        lab.carry_out("home")
        lab.ask("start")
        lab.wait_for(lambda status: status["tick"] > 8)
        lab.close()
        report = franka.order("report")
        assert (report["motions"], report["finished"]) == (2, 2)


def test_servo_that_panics_still_brakes_a_franka_and_finishes_its_motion(lab):
    bundle = toy_bundle.write(lab.folder / "toy", turn=("joint1", 0.02), max_steps=90)
    with Franka() as franka:
        lab.run(bundle, SERVO_PANIC, franka.table + SIM_CAMERA)
        lab.carry_out("home")
        lab.ask("start")
        assert lab.daemon.wait(timeout=30) == 70
        lab.daemon, report = None, franka.order("report")
    assert (report["motions"], report["finished"]) == (2, 2)


def test_servo_that_panics_still_brakes_a_realman_within_its_limits(lab):
    bundle = toy_bundle.write(
        lab.folder / "toy", pose=Realman.POSE, turn=("joint1", 0.02), max_steps=90
    )
    with Realman() as realman:
        lab.run(bundle, SERVO_PANIC, realman.table + SIM_CAMERA)
        lab.carry_out("home")
        states = lab.watch("joint_states")
        lab.ask("start")
        assert lab.daemon.wait(timeout=30) == 70
        lab.daemon, report = None, realman.order("report")
    assert_at_rest_after_moving(states)
    assert report["violations"] == []


def test_franka_stops_itself_when_its_daemon_is_killed_and_no_motion_resumes(lab):
    bundle = toy_bundle.write(lab.folder / "toy", turn=("joint1", 0.02), max_steps=90)
    with Franka() as franka:
        lab.run(bundle, devices=franka.table + SIM_CAMERA)
        lab.carry_out("home")
        lab.ask("start")
        lab.wait_for(lambda status: status["tick"] > 20)
        lab.daemon.kill()
        lab.daemon.wait()

        lab.launch()
        states = lab.watch("joint_states")
        until(lambda: len(states) > 20)
        assert_at_rest_after_moving(states)
        assert "ended abruptly" in lab.status()["reason"]
        assert franka.order("report")["motions"] == 2
        lab.close()


def test_shutdown_stops_closing_fingers_and_a_second_tactus_is_kept_away(lab):
    bundle = toy_bundle.write(
        lab.folder / "toy", pose=Realman.POSE, turn=("gripper", -0.03), max_steps=90
    )
    with Realman() as realman:
        lab.run(bundle, devices=realman.table + SIM_CAMERA)
        lab.carry_out("home")
        other = (
            (lab.folder / "rig.toml")
            .read_text()
            .replace(lab.endpoint, "unixsock-stream/other")
        )
        (lab.folder / "other.toml").write_text(other.replace('"sim"', '"other"', 1))
        assert (
            "in use by another Tactus or another arm"
            in lab.tactus("run", "--config", "other.toml")[1]["error"]
        )

        lab.ask("start")
        until(lambda: realman.order("report")["gripper_mm"] < 85)
        lab.close()
        assert realman.order("report")["gripper_target_mm"] > 20


def test_arm_that_was_stopped_on_a_limit_can_be_homed(lab):
    bundle = toy_bundle.write(
        lab.folder / "toy", pose=Realman.POSE, turn=("joint3", -0.015), max_steps=90
    )
    with Realman() as realman:
        limits = "[arms.main.limits]\nmin = [-3, -2, 1.1, -3, -2, -3]"
        lab.run(bundle, limits, realman.table + SIM_CAMERA)
        lab.carry_out("home")
        assert "joint3 asked for" in lab.carry_out("start")["reason"]

        assert lab.carry_out("recover")["state"] == "idle"
        assert lab.carry_out("home")["reason"] == "at home"
        lab.close()


def test_scripted_trajectory_is_tracked_through_the_realman_driver(lab):
    bundle = toy_bundle.write(
        lab.folder / "toy", pose=Realman.POSE, turn=("joint1", 0.015), max_steps=45
    )
    with Realman() as realman:
        lab.write_rig(bundle, devices=realman.table + SIM_CAMERA)
        assert lab.tactus("check", "--config", "rig.toml")[1]["ok"]
        untouched = realman.order("report")
        assert (untouched["frames"], untouched["gripper_writes"]) == (0, 0)

        lab.run(bundle, devices=realman.table + SIM_CAMERA)
        assert lab.carry_out("home")["reason"] == "at home"
        outcome = lab.episode()
        report = realman.order("report")

    assert outcome["reason"] == "reached max_steps, 45"
    states = episode_files.read(outcome["recording"])["/joint_states"]
    errors = [abs(states[tick].position[0] - 0.015 * tick) for tick in range(15, 45)]
    assert np.median(errors) < 0.01
    assert math.radians(report["joints_deg"][0]) == pytest.approx(0.675, abs=0.03)
    assert report["violations"] == []


def test_realman_error_and_silence_latch_until_recover(lab):
    bundle = toy_bundle.write(lab.folder / "toy", pose=Realman.POSE, max_steps=450)
    with Realman() as realman:
        lab.run(bundle, devices=realman.table + SIM_CAMERA)
        lab.carry_out("home")

        for order, cause in [("error 0x100D", "collision"), ("push off", "state")]:
            assert lab.ask("start")["accepted"]
            lab.wait_for(lambda status: status["tick"] > 5)
            stops = realman.order(order)["stops"]
            assert (
                cause
                in lab.wait_for(lambda status: status["state"] == "fault")["reason"]
            )

            realman.order("push on")
            assert lab.carry_out("recover")["state"] == "idle"
            assert realman.order("report")["stops"] > stops
        lab.close()


@pytest.mark.parametrize("name", ["franka", "realman"])
def test_example_rig_asks_to_be_filled_in(lab, name):
    code, result = lab.tactus("check", "--config", REPOSITORY / f"deploy/{name}.toml")

    assert (
        code == 78
        and f"{name}.address" in result["error"]
        and "fill in" in result["error"]
    )


def test_default_build_says_how_to_get_the_realsense_driver(lab):
    lab.write_rig(
        toy_bundle.write(lab.folder / "toy"),
        devices=SIM_ARM + BAG_CAMERA.replace("REPEAT", "true"),
    )

    for command in (["devices"], ["run", "--config", "rig.toml"]):
        assert "--features realsense" in lab.tactus(*command)[1]["error"]


def test_bag_is_a_camera_whose_depth_is_recorded_and_whose_end_is_a_fault(
    lab, monkeypatch
):
    library = REPOSITORY / "target/peers/realsense/conda/lib"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library), prepend=os.pathsep)
    lab.binary = f"{BINARY}-realsense"
    make_bag = [REPOSITORY / "tests/peers/realsense/make-bag", lab.folder / "side.bag"]
    subprocess.run(
        [*make_bag, "--size", "256x192", "--fps", "30", "--frames", "150"], check=True
    )

    bundle = toy_bundle.write(lab.folder / "toy", max_steps=450)
    lab.run(bundle, devices=SIM_ARM + BAG_CAMERA.replace("REPEAT", "false"))
    outcome = lab.episode()
    assert outcome["fault"] and "cameras.side" in outcome["reason"]

    # The first pixel's depth is 500 plus the frame's number.
    depths = episode_files.read(outcome["recording"])["/depth/side"].values()
    images = [
        np.frombuffer(bytes(depth.data), "<u2").reshape(192, 256) for depth in depths
    ]
    numbers = [int(image[0, 0]) - 500 for image in images]
    assert len(set(numbers)) > 15 and numbers == sorted(numbers)
    assert all(image[10, 20] - image[0, 0] == 40 for image in images)
