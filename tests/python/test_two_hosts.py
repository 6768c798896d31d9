"""`tactus arm` and `tactus run` on two hosts, with different clocks and a bad link between them."""

import json
import os
import random
import signal
import time

import pytest
import toy_bundle
from arm_peers import Realman
from conftest import SIM_CAMERA, until
from hosts import ArmHost, Network, assert_braked_within_limits, local_link, wall_clock

KILLS = int(os.environ.get("TACTUS_TEST_KILLS", "8"))


def turning(lab):
    return toy_bundle.write(lab.folder / "toy", turn=("joint1", 0.03), max_steps=60)


def over_tls(lab, network, bundle=None):
    """The arm host's clock is 400 days behind."""
    lab.endpoint = None
    lab.write_rig(bundle)
    assert (
        lab.tactus("certify", "--config", "rig.toml", "--arm-host", network.ARM)[0] == 0
    )
    clock = wall_clock(lab.folder, -400 * 86400)
    host = ArmHost(lab, within=network.arm, environment=clock)
    lab.launch(within=network.policy)
    return host


def move(lab):
    assert lab.carry_out("home")["reason"] == "at home"
    assert lab.ask("start")["accepted"]
    assert (
        lab.wait_for(lambda s: s["tick"] > 12 or s["state"] != "running")["state"]
        == "running"
    )


def recover(lab, reason=None):
    """Until the link is back, the fault returns, with its present cause."""

    def attempt():
        time.sleep(0.05)
        status = lab.carry_out("recover")
        return reason in str(status["reason"]) if reason else status["state"] == "idle"

    until(attempt, lab.status)


def test_trained_policy_recalls_over_a_link_with_delay_and_loss(lab):
    with Network() as network:
        network.set(delay_s=0.005, loss=0.005)
        host = over_tls(lab, network)
        stamps = host.watch("joint_states")
        assert lab.status()["link_round_trip_ms"] >= 10

        outcome = lab.carry_out("start", '{"seed": 2}')["last_episode"]
        assert (outcome["success"], outcome["fault"]) == (True, False), outcome[
            "reason"
        ]
        lab.assert_replays(outcome)
        seconds = int.from_bytes(stamps[0].payload.to_bytes()[4:8], "little")
        assert round((time.time() - seconds) / 86400) == 400
        lab.close()


def test_cut_link_brakes_the_arm_and_nothing_moves_when_it_returns(lab):
    with Network() as network:
        host = over_tls(lab, network, turning(lab))
        # The second cut outlasts the connection.
        for seconds in (0.7, 3):
            bulletins = host.watch("arm/bulletin")
            move(lab)
            network.set(loss=1)
            assert (
                "holder fell silent"
                in host.wait_for(lambda s: s["state"] == "idle")["reason"]
            )
            assert (
                "arm host at quic/"
                in lab.wait_for(lambda s: s["state"] == "fault")["reason"]
            )
            time.sleep(seconds)

            braked_at = host.status()["braked_at_ns"]
            network.set()
            recover(lab)
            assert_braked_within_limits(bulletins)
            assert (host.status()["state"], host.status()["braked_at_ns"]) == (
                "idle",
                braked_at,
            )
            assert "send `home`" in lab.ask("start")["reason"]

        network.set(delay_s=0.06)
        recover(lab, "use a faster link")
        lab.close()


@pytest.fixture
def host(lab):
    lab.endpoint = None
    lab.write_rig(turning(lab), local_link(lab))
    return ArmHost(lab)


def test_stop_at_either_host_ends_the_episode_and_only_the_holder_starts_one(lab, host):
    lab.launch()
    for endpoint in (["--connect", host.endpoint], []):
        bulletins = host.watch("arm/bulletin")
        move(lab)
        assert lab.tactus("stop", *endpoint)[0] == 0
        status = lab.wait_for(lambda status: status["state"] == "idle")
        assert status["reason"] == "stopped by the operator"
        time.sleep(0.1)
        assert_braked_within_limits(bulletins)

    assert lab.tactus("status")[1]["side"] == "policy"
    assert "only `stop`" in lab.tactus("start", "--connect", host.endpoint)[1]["error"]


def test_second_holder_another_rig_and_a_dry_host_are_refused(lab, host):
    run = ["run", "--config", "rig.toml"]
    error = lab.tactus(*run, "--speed-scale", 0.5)[1]["error"]
    assert "safety.speed_scale is 0.5 here and 1.0 there" in error
    assert [path.name for path in (lab.folder / "sessions").iterdir()] == [
        ".sim.running"
    ]
    code, report = lab.tactus("check", "--config", "rig.toml")
    assert code == 0 and {"arm_host", "arms.main"} < {
        c["check"] for c in report["checks"]
    }

    host.wait_for(lambda status: not status["holder"])
    lab.launch()
    holder = host.wait_for(lambda status: status["holder"])["holder"]
    rig = (lab.folder / "rig.toml").read_text().replace('"sessions"', '"other"')
    (lab.folder / "other.toml").write_text(
        f'{rig}[zenoh]\nlisten = ["unixsock-stream/b"]'
    )
    assert (
        "in use by another" in lab.tactus("run", "--config", "other.toml")[1]["error"]
    )
    assert (host.status()["holder"], lab.status()["state"]) == (holder, "idle")

    host.process.terminate()
    assert host.process.wait() == 0
    ArmHost(lab, "--dry-run")
    recover(lab, "dry run")


def test_commands_that_are_repeated_or_foreign_are_counted_and_move_nothing(lab, host):
    lab.launch()
    commands = host.watch("joint_commands")
    move(lab)
    lab.carry_out("stop")
    sample, before = commands[-1], host.status()

    tag = json.loads(sample.attachment.to_bytes())
    later = {"expiry_ns": tag["expiry_ns"] + 10**12}
    for changes, cause in [
        ({"expiry_ns": 0}, "expired"),
        (later, "repeated or out of order"),
        (later | {"boot": "other", "sequence": 10**6}, "another boot"),
    ]:
        host.session.put(
            sample.key_expr, sample.payload, attachment=json.dumps(tag | changes)
        )
        status = host.wait_for(lambda s, cause=cause: cause in (s["refused"] or ""))
    assert status["refused_joint_commands"] == before["refused_joint_commands"] + 3
    assert status["state"] == "idle"


def test_stop_succeeds_only_once_the_arm_host_has_reported_rest(lab, host):
    lab.launch()
    move(lab)
    host.process.send_signal(signal.SIGSTOP)
    try:
        code, answer = lab.tactus("stop", "--connect", lab.own_endpoint)
    finally:
        host.process.send_signal(signal.SIGCONT)
    assert code == 1 and "have not reported rest" in answer["error"]

    lab.wait_for(lambda status: not status["may_be_moving"])
    code, status = lab.tactus("stop", "--connect", lab.own_endpoint)
    assert (code, status["state"]) == (0, "fault")


def test_arm_fault_reaches_the_holder_and_recover_clears_it(lab):
    lab.endpoint = None
    limits = "[arms.main.limits]\nmax = [0.1, 1, 1, -1, 1, 3, 1]\n"
    lab.write_rig(turning(lab), local_link(lab) + limits)
    host = ArmHost(lab)
    lab.launch()

    assert "joint1 asked for" in lab.carry_out("start")["reason"]
    assert host.wait_for(lambda status: status["state"] == "fault")
    assert lab.carry_out("recover")["state"] == "idle"
    assert lab.carry_out("home")["reason"] == "at home"


@pytest.mark.parametrize("side", ["policy", "arm"])
def test_sigterm_brakes_within_the_limits(lab, host, side):
    lab.launch()
    bulletins = host.watch("arm/bulletin")
    move(lab)
    process = lab.daemon if side == "policy" else host.process
    process.terminate()
    assert process.wait() == 0

    if side == "arm":
        status = lab.wait_for(lambda status: status["state"] == "fault")
        assert status["reason"] == "the arm host is shutting down"
        lab.assert_replays(status["last_episode"])
    else:
        host.wait_for(lambda status: not status["holder"])
    assert_braked_within_limits(bulletins)


@pytest.mark.parametrize("thread", ["gripper", "commands", "servo"])
def test_panic_on_the_arm_host_ends_the_episode_on_both(lab, thread):
    lab.endpoint = None
    inject = f'[sim.inject]\npanic = {{ at_tick = 15, thread = "{thread}" }}'
    lab.write_rig(bundle := turning(lab), local_link(lab) + inject)
    host = ArmHost(lab)
    lab.write_rig(bundle, local_link(lab))
    lab.launch()

    assert lab.carry_out("start")["state"] == "fault"
    assert f"`{thread}` panicked" in host.status()["reason"]
    assert host.process.wait(timeout=30) == 70
    assert f"`{thread}` panicked" in ArmHost(lab).status()["reason"]
    recover(lab)


def test_sigkill_of_either_process_at_random_moments(lab):
    dice, lab.endpoint = random.Random(6), None
    bundle = toy_bundle.write(
        lab.folder / "toy", pose=Realman.POSE, turn=("joint1", 0.02), max_steps=15
    )

    with Realman() as realman:
        lab.write_rig(bundle, local_link(lab), realman.table + SIM_CAMERA)
        host = ArmHost(lab)
        lab.launch()
        finished, caught = [], set()

        for kill in range(KILLS):
            # Each round is a homing move, an episode and a pause, cut short anywhere.
            commands, deadline = (
                ["start", "home"],
                time.monotonic() + dice.uniform(0, 3.5),
            )
            while time.monotonic() < deadline:
                status = lab.status()
                assert status["state"] != "fault", status["reason"]
                if status["state"] == "idle" and commands:
                    assert lab.ask(commands.pop())["accepted"]
                time.sleep(0.01)
            caught.add((status := lab.status())["state"])

            victim = (lab.daemon, host.process)[kill % 2]
            victim.send_signal(signal.SIGKILL)
            victim.wait()
            if victim is lab.daemon:
                assert (
                    host.wait_for(
                        lambda s: not s["holder"] and s["state"] != "stopping"
                    )["state"]
                    == "idle"
                )
            else:
                lost = lab.wait_for(lambda status: status["state"] == "fault")
                assert "the arm host at" in lost["reason"]
                finished.append(lost["last_episode"])
                # The stand-in judges frames without a clock, so it must be told that it stands.
                joints = realman.order("report")["joints_deg"]
                realman.order("place " + " ".join(map(str, joints)))
            frames = realman.order("report")["frames"]

            if victim is lab.daemon:
                lab.launch()
            else:
                lab.peers.pop().stop()
                host = ArmHost(lab)
            restarted = lab.status() if kill % 2 == 0 else host.status()
            assert (
                restarted["state"] == "idle" and "ended abruptly" in restarted["reason"]
            )
            recover(lab)
            report = realman.order("report")
            assert (report["frames"], report["violations"]) == (frames, [])
            if outcome := next(filter(None, finished[-1:]), None):
                lab.assert_replays(outcome)
        lab.close()

    assert {"homing", "running"} <= caught
    files = [
        file for file in lab.folder.glob("sessions/*/*.mcap") if file.stat().st_size
    ]
    replays = [lab.tactus("replay", file)[1] for file in files]
    assert not any(
        each["damaged"] or each["first_divergence"] is not None for each in replays
    )
    assert any(each["incomplete"] is None for each in replays)
