"""The daemon's own faults: the arm brakes, the status says why, and earlier recordings survive."""

import subprocess
import time
import urllib.request
from pathlib import Path

import episode_files
import numpy as np
import pytest
import toy_bundle
from conftest import free_port, until
from hosts import AS_ROOT, inside, wall_clock
from prometheus_client.parser import text_string_to_metric_families
from ros_peers import decode


def turning(lab, max_steps=90):
    return toy_bundle.write(
        lab.folder / "toy", turn=("joint1", 0.005), max_steps=max_steps
    )


def short_episode(lab):
    """It ends before any injected fault, and back at home."""
    lab.ask("start")
    lab.wait_for(lambda status: status["tick"] > 1)
    outcome = lab.carry_out("stop")["last_episode"]
    assert lab.carry_out("home")["reason"] == "at home"
    lab.assert_replays(outcome)
    return outcome


def assert_at_rest_after_moving(states):
    turn = [
        decode(each, "sensor_msgs/msg/JointState").position[0] for each in list(states)
    ]
    assert turn[-1] > 0.02 and np.ptp(turn[-3:]) < 1e-3


def start_once_there_is_room(lab):
    until(lambda: time.sleep(0.05) or lab.ask("start")["accepted"])


def faulted(lab):
    """Starts an episode, and returns the status once the arm rests after its fault."""
    states = lab.watch("joint_states")
    status = lab.carry_out("start")
    assert status["state"] == "fault"
    time.sleep(0.4)
    assert_at_rest_after_moving(states)
    return status


@pytest.mark.parametrize(
    "thread",
    ["tick", "planner", "servo", "gripper", "camera", "commands", "recorder", "status"],
)
def test_panic_in_any_thread_brakes_and_ends_the_daemon_and_is_named(lab, thread):
    lab.run(
        turning(lab), f'[sim.inject]\npanic = {{ at_tick = 20, thread = "{thread}" }}'
    )
    earlier, states = short_episode(lab), lab.watch("joint_states")
    lab.ask("start")
    assert lab.daemon.wait(timeout=30) == 70
    assert_at_rest_after_moving(states)

    lab.launch()
    status = lab.status()
    assert (
        status["state"] == "idle" and "panicked: sim.inject.panic" in status["reason"]
    )
    lab.assert_replays(earlier)

    lab.close()
    lab.launch()
    assert lab.status()["reason"] is None


def test_hung_model_call_is_in_the_status_while_it_hangs_and_latches(lab):
    lab.run(turning(lab), "[sim.inject]\ntick_stall = { at_tick = 20, ms = 5000 }")
    earlier = short_episode(lab)
    status = faulted(lab)
    assert "tick thread hung" in status["reason"] and status["last_episode"] == earlier

    outcome = lab.wait_for(lambda status: status["last_episode"] != earlier)[
        "last_episode"
    ]
    assert outcome["fault"] and "tick thread hung" in outcome["reason"]
    assert not lab.ask("start")["accepted"]
    until(lambda: lab.carry_out("recover")["state"] == "idle")
    lab.assert_replays(outcome)


def test_slow_disk_ends_the_episode_and_its_gap_is_declared(lab):
    bundle = toy_bundle.write(lab.folder / "toy", turn=("joint1", 0.001), max_steps=450)
    lab.run(bundle, "[sim.inject]\nrecorder_stall = { at_tick = 10, ms = 19500 }")
    status = faulted(lab)
    assert "256 ticks behind" in status["reason"] and status["recorder_backlog"] == 256
    outcome = status["last_episode"]
    lab.close()

    assert outcome["lost_ticks"] == 1
    last = outcome["ticks"] - 1
    gap = {"event": "gap", "first": last, "last": last}
    assert gap in [event for _, event in episode_files.events(outcome["recording"])]
    replay = lab.tactus("replay", outcome["recording"])[1]
    assert replay["ticks"] == outcome["ticks"] - 1 and replay["incomplete"]


def test_full_disk_ends_the_episode_and_refuses_the_next(lab):
    (lab.folder / "sessions").mkdir()
    script = "mount -t tmpfs -o size=210m none sessions && echo && exec cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        ["unshare", *AS_ROOT, "--mount", "sh", "-c", script], cwd=lab.folder, **pipes
    ) as disk:
        assert disk.stdout.readline()
        sessions = Path(f"/proc/{disk.pid}/root{lab.folder}/sessions")
        lab.write_rig(turning(lab, max_steps=450))
        lab.launch(within=[*inside(disk, "mount")[:-1], f"--wdns={lab.folder}"])
        lab.ask("start")
        lab.wait_for(lambda status: status["tick"] > 2)
        earlier = lab.carry_out("stop")["last_episode"]
        earlier["recording"] = next(sessions.glob("*/*.mcap"))
        lab.assert_replays(earlier)

        states = lab.watch("joint_states")
        lab.carry_out("home")
        lab.ask("start")
        lab.wait_for(lambda status: status["tick"] > 20)
        with pytest.raises(OSError, match="No space"):
            (sessions / "ballast").write_bytes(bytes(211 << 20))
        status = lab.wait_for(lambda status: status["state"] == "fault")
        assert "No space left" in status["reason"]

        assert lab.carry_out("recover")["state"] == "idle"
        lab.carry_out("home")
        assert "make room" in lab.ask("start")["reason"] and len(states) > 100
        lab.assert_replays(earlier)
        cut = lab.tactus("replay", max(sessions.glob("*/*.mcap")))[1]
        assert (
            cut["ticks"] > 0 and cut["incomplete"] and cut["first_divergence"] is None
        )

        (sessions / "ballast").unlink()
        start_once_there_is_room(lab)
        lab.close()


def test_budget_refuses_a_start_deletes_nothing_and_follows_what_is_moved_away(lab):
    old = lab.folder / "sessions/last-week/episode-000001.mcap"
    old.parent.mkdir(parents=True)
    old.write_bytes(bytes(999_000))
    lab.run(toy_bundle.write(lab.folder / "toy", max_steps=10), "budget_gb = 0.001")

    outcome = lab.carry_out("start")["last_episode"]
    lab.assert_replays(outcome)
    assert "recording.budget_gb is 0.001" in lab.ask("start")["reason"]
    total = 999_000 + Path(outcome["recording"]).stat().st_size
    lab.wait_for(lambda status: status["recorded_bytes"] == total)

    old.rename(lab.folder / "archived.mcap")
    start_once_there_is_room(lab)


def test_second_daemon_for_the_same_robot_leaves_the_first_running(lab):
    lab.run(turning(lab, max_steps=450))
    lab.ask("start")
    rig = (lab.folder / "rig.toml").read_text()
    (lab.folder / "other.toml").write_text(
        rig.replace(lab.endpoint, "unixsock-stream/other")
    )

    assert "cannot listen" in lab.tactus("run", "--config", "rig.toml")[1]["error"]
    assert (
        "`sim` is in use by another"
        in lab.tactus("run", "--config", "other.toml")[1]["error"]
    )
    assert lab.status()["state"] == "running"


def test_jump_of_the_wall_clock_changes_no_tick(lab):
    lab.write_rig(turning(lab, max_steps=45))
    lab.launch(environment=wall_clock(lab.folder, 3 * 86400))
    lab.ask("start")
    for tick, shift in ((10, 0), (25, 900 * 86400)):
        lab.wait_for(lambda status, tick=tick: status["tick"] > tick)
        (lab.folder / "shift").write_text(str(shift))

    outcome = lab.wait_for(lambda status: status["last_episode"])["last_episode"]
    assert (outcome["reason"], outcome["fault"]) == ("reached max_steps, 45", False)
    lab.assert_replays(outcome)
    states = episode_files.read(outcome["recording"])["/joint_states"].values()
    stamps = np.array([episode_files.nanoseconds(each.header.stamp) for each in states])
    assert np.diff(stamps) == pytest.approx([1e9 / 15] * 44, abs=1)
    assert round((stamps[0] / 1e9 - time.time()) / 86400) == 3


def test_status_and_metrics_give_the_same_figures(lab):
    address = f"127.0.0.1:{free_port()}"
    limits = "[arms.main.limits]\nmax = [0.1, 1, 1, -1, 1, 3, 1]"
    lab.run(turning(lab, max_steps=25), f'[metrics]\nlisten = "{address}"\n{limits}')
    outcome = lab.carry_out("start")["last_episode"]
    status = lab.status()
    assert (status["tick_time"], status["plan_time"]) == (
        outcome["tick"],
        outcome["plan"],
    )
    assert status["tick_lateness"] == outcome["lateness"] and status["lateness_ms"] > 0
    assert status["limited_ticks"] == outcome["limited_ticks"] > 0
    assert status["frame_age_ms"].keys() == {"side", "wrist"}

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    families = text_string_to_metric_families(
        opener.open(f"http://{address}/metrics").read().decode()
    )
    found = {
        (s.name, *s.labels.values()): s.value
        for family in families
        for s in family.samples
    }
    for key, value in [
        (("tactus_state", "sim", "idle"), 1),
        (("tactus_state", "sim", "running"), 0),
        (("tactus_episodes_total", "sim"), 1),
        (("tactus_episode_limited_ticks", "sim"), outcome["limited_ticks"]),
        (("tactus_tick_seconds", "sim", "0.99"), outcome["tick"]["p99_ms"] / 1e3),
        (
            ("tactus_tick_lateness_seconds", "sim", "1"),
            outcome["lateness"]["worst_ms"] / 1e3,
        ),
        (("tactus_recording_budget_bytes", "sim"), 1e11),
    ]:
        assert found[key] == pytest.approx(value)
    assert {
        ("tactus_frame_age_seconds", "sim", "wrist"),
        ("tactus_recorder_backlog_ticks", "sim"),
    } < found.keys()
