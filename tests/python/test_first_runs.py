"""What a lab does before it trusts a rig: check, dry run, scaled limits, named poses."""

import os
import resource
import subprocess

import episode_files
import numpy as np
import pytest
import toy_bundle
from conftest import SIM_ARM, SIM_CAMERA, until
from ros_peers import decode
from test_ros_devices import ARM, POSE


def joints(lab):
    states = lab.watch("joint_states")
    state = decode(until(lambda: states)[-1], "sensor_msgs/msg/JointState")
    return dict(zip(state.name, state.position, strict=True))


def check(lab):
    code, result = lab.tactus("check", "--config", "rig.toml")
    assert (code == 0) == result["ok"]
    return {finding["check"]: finding for finding in result["checks"]}


def test_check_passes_the_simulator_and_says_what_it_found(lab):
    lab.write_rig()
    findings = check(lab)

    assert all(finding["ok"] for finding in findings.values()), findings
    assert "back end `cpu`" in findings["policy"]["detail"]
    assert "at home" in findings["arms.main"]["detail"]
    assert "30.0 frames a second" in findings["cameras.wrist"]["detail"]
    assert "delay_ticks" in findings["latency"]["detail"]
    assert {"real-time priority", "memory lock", "disk"} < set(findings)


def test_check_goes_on_after_a_failure_and_names_each_fix(lab):
    lab.write_rig(devices=ARM + SIM_CAMERA)
    failures = {name: f["detail"] for name, f in check(lab).items() if not f["ok"]}

    assert "name the rig's `joints`" in failures["policy"]
    assert "its sender is connected" in failures["arms.main"]


def test_check_leaves_the_devices_of_a_running_daemon_alone(lab):
    lab.run()
    findings = check(lab)

    assert "another daemon" in findings["zenoh"]["detail"]
    assert "arms.main" not in findings


def test_real_arm_is_refused_without_real_time_priority(lab):
    lab.write_rig(
        toy_bundle.write(lab.folder / "toy", pose=POSE), devices=ARM + SIM_CAMERA
    )
    rig = lab.folder / "rig.toml"
    rig.write_text(
        rig.read_text().replace("no_real_time = true", "no_real_time = false")
    )

    drop = ["setpriv", "--bounding-set", "-sys_nice"] if os.geteuid() == 0 else []
    done = subprocess.run(
        [*drop, lab.binary, "run", "--config", rig],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_RTPRIO, (0, 0)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 78
    assert "safety.accept_no_real_time" in done.stderr and "ulimit -r" in done.stderr


def test_dry_run_records_the_policy_and_sends_nothing(lab):
    lab.run(
        toy_bundle.write(lab.folder / "toy", turn=("joint1", 0.01)),
        options=["--dry-run"],
    )
    commands = lab.watch("joint_commands")
    assert "dry run" in lab.ask("home")["reason"]
    outcome = lab.episode()

    topics = episode_files.read(outcome["recording"])
    assert not commands and episode_files.header(outcome["recording"])["dry_run"]
    assert topics["/action"][29].position[0] == pytest.approx(0.3)
    assert topics["/tick"][29].command_dropped
    assert {state.position[0] for state in topics["/joint_states"].values()} == {0.0}


def test_speed_scale_tightens_the_limits_and_is_recorded(lab):
    bundle = toy_bundle.write(lab.folder / "toy", turn=("joint1", 0.02))
    lab.run(bundle, options=["--speed-scale", "0.1"])
    outcome = lab.episode()

    setpoints = episode_files.read(outcome["recording"])["/joint_setpoints"].values()
    speeds = np.diff([state.position[0] for state in setpoints]) * 15
    assert 0.2 < speeds.max() <= 0.2175
    assert episode_files.header(outcome["recording"])["speed_scale"] == 0.1


def test_named_pose_is_reached_and_start_is_refused_there(lab):
    park = [0.2, -0.4, 0.0, -2.2, 0.0, 1.9, 0.785]
    # The tool's limit, not the joints', sets the pace of this move.
    lab.run(
        extra=f"[arms.main.poses]\npark = {park}\n[arms.main.limits]\ntool_speed_m_s = 0.1"
    )
    assert "use home, park" in lab.ask("home", '{"pose": "dock"}')["reason"]

    code, status = lab.tactus("home", "park", "--connect", lab.endpoint)
    assert (code, status["reason"]) == (0, "at park")
    assert list(joints(lab).values())[:7] == pytest.approx(park, abs=1e-3)
    assert "send `home` first" in lab.ask("start")["reason"]


def test_two_arms_run_one_policy_and_a_fault_in_one_stops_both(lab):
    names = [f"right{number}" for number in range(1, 8)]
    pose = toy_bundle.HOME | dict(zip(names, toy_bundle.HOME.values(), strict=False))
    left = SIM_ARM + "base = { position = [0, 0, 0], yaw_rad = 0 }\n"
    right = SIM_ARM.replace("main", "right").replace(
        'gripper = "gripper"', f"joints = {names}"
    )
    right += "base = { position = [1.8, 0, 0], yaw_rad = 3.14 }\nlimits.max = [0.2, 1, 1, -1, 1, 3, 2]\n"
    bundle = toy_bundle.write(
        lab.folder / "toy", pose=pose, turn=("right1", 0.02), max_steps=99
    )
    lab.run(bundle, devices=left + right + SIM_CAMERA)

    status = lab.carry_out("start")
    assert (
        "right1 asked for" in status["reason"]
        and "arms.right.limits" in status["reason"]
    )
    assert [state["arm"] for state in status["last_states"]] == ["main"] * 50 + [
        "right"
    ] * 50
    assert joints(lab) == pytest.approx(pose | {"right1": 0.2}, abs=1e-3)

    lab.carry_out("recover")
    assert lab.carry_out("home")["reason"] == "at home"


@pytest.mark.parametrize("part", ["camera", "tick", "recorder"])
def test_servo_runs_on_while_another_thread_is_stalled_for_2_s(lab, part):
    bundle = toy_bundle.write(lab.folder / "toy", turn=("joint1", 0.002), max_steps=40)
    lab.run(bundle, f"[sim.inject]\n{part}_stall = {{ at_tick = 6, ms = 2000 }}")
    states = lab.watch("joint_states")
    lab.ask("start")
    until(lambda: len(states) > 280)
    outcome = lab.wait_for(lambda status: status["last_episode"])["last_episode"]

    stamps = [
        decode(state, "sensor_msgs/msg/JointState").header.stamp
        for state in list(states)
    ]
    seconds = {stamp.sec for stamp in stamps}
    assert seconds == set(range(min(seconds), max(seconds) + 1))
    assert (outcome["fault"], outcome["lost_ticks"]) == (part != "recorder", 0)
