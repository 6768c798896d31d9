"""Who may move the arm: sockets, certificates, roles, heartbeats and floods."""

import json
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest
import toy_bundle
import zenoh
from arm_peers import Realman
from conftest import EXAMPLE, REPOSITORY, SIM_CAMERA, Lab, until
from hosts import Network
from ros_peers import Camera, Robot
from test_ros_devices import ARM, CAMERA, POSE

ROLES = ["--watch", "wendy", "--stop", "sam", "--drive", "dana", "gone"]


def still(lab):
    return toy_bundle.write(lab.folder / "toy", max_steps=4500)


def certify(lab, host, *roles):
    code, report = lab.tactus("certify", "--config", "rig.toml", "--host", host, *roles)
    assert code == 0, report
    return report["credentials"]


@pytest.fixture
def people(lab):
    """A daemon on TLS, and each person's file. `gone` has since been taken out of the rig."""
    lab.endpoint = None
    lab.write_rig(still(lab))
    files = certify(lab, f"127.0.0.1:{lab.port}", *ROLES)
    rig = lab.folder / "rig.toml"
    rig.write_text(rig.read_text().replace(', "gone"', ""))
    lab.launch()
    return files


def session_of(file, mode="client"):
    config = json.loads(Path(file).read_text()) | {
        "mode": mode,
        "listen": {"endpoints": []},
    }
    return zenoh.open(zenoh.Config.from_json5(json.dumps(config)))


def test_rig_with_a_real_arm_listens_only_on_its_socket_and_the_cli_finds_it(lab):
    lab.endpoint = None
    with Realman() as realman:
        bundle = toy_bundle.write(lab.folder / "toy", pose=Realman.POSE)
        lab.run(bundle, devices=realman.table + SIM_CAMERA)
        assert lab.tactus("status")[1]["state"] == "idle"
        assert stat.S_IMODE(Path(lab.sockets.name, "sim.sock").stat().st_mode) == 0o660
        lab.close()

        # The same outside the service, which chooses a folder.
        plain = {"TACTUS_RUNTIME_DIR": "", "XDG_RUNTIME_DIR": lab.sockets.name}
        report = lab.tactus("check", "--config", "rig.toml", environment=plain)[1]
    (listens,) = (c["detail"] for c in report["checks"] if c["check"] == "zenoh")
    assert listens.startswith("unixsock-stream/") and "," not in listens


def test_cli_guesses_no_robot_but_stops_them_all(lab):
    lab.endpoint = None
    lab.run(still(lab))
    rig = (lab.folder / "rig.toml").read_text()
    (lab.folder / "other.toml").write_text(rig.replace('"sim"', '"other"', 1))
    other = lab.spawn("run", "--config", "other.toml")
    until(lambda: lab.tactus("status", "--robot", "other")[0] == 0)

    assert "choose with --robot" in lab.tactus("start")[1]["error"]
    for robot in ("sim", "other"):
        assert lab.tactus("start", "--robot", robot)[1]["robot"] == robot
    assert lab.tactus("stop")[0] == 0
    for robot in ("sim", "other"):
        assert lab.tactus("status", "--robot", robot)[1]["state"] == "idle"

    # A daemon that hangs may be the one that is meant.
    other.send_signal(signal.SIGSTOP)
    assert "choose with --robot" in lab.tactus("start")[1]["error"]
    assert lab.tactus("start", "--robot", "sim")[0] == 0
    assert "not confirmed" in lab.tactus("stop")[1]["error"]
    assert lab.status()["state"] == "idle"


def test_each_role_can_do_its_own_and_the_lesser_ones(lab, people):
    def may(name, command):
        return lab.tactus(command, "--credentials", people[name])[0] == 0

    assert [may(name, "status") for name in ("gone", "wendy", "sam", "dana")] == [
        0,
        1,
        1,
        1,
    ]
    for command in ("start", "home", "recover"):
        assert not any(may(name, command) for name in ("gone", "wendy", "sam"))
    assert "[access]" in lab.tactus("start", "--credentials", people["sam"])[1]["error"]
    assert lab.status()["episode"] == 0

    for stopper in ("sam", "dana"):
        assert may("dana", "start")
        assert not may("wendy", "stop") and not may("gone", "stop")
        assert lab.status()["state"] == "running"
        assert may(stopper, "stop") and lab.status()["state"] == "idle"


@pytest.mark.parametrize("mode", ["client", "peer"])
def test_watcher_sees_the_streams_and_can_publish_nothing(lab, people, mode):
    everything, seen, asked = lab.watch("**"), set(), []
    with session_of(people["wendy"], mode) as watcher:
        watcher.declare_subscriber(
            "**",
            lambda sample: seen.add(str(sample.key_expr)),
            allowed_origin=zenoh.Locality.REMOTE,
        )
        watcher.declare_queryable(
            "**", asked.append, allowed_origin=zenoh.Locality.REMOTE
        )
        until(lambda: "tactus/sim/status" in seen)

        names = "cmd/start cmd/stop cmd/* joint_commands joint_states status camera/side input/side ticks heartbeat arm/hold **"
        for key in [f"tactus/sim/{name}" for name in names.split()] + [
            "tactus/*/cmd/stop",
            "**",
        ]:
            watcher.put(key, "", attachment="forged")
            watcher.get(key, lambda _: None, timeout=0.2)
        time.sleep(0.3)
        assert (lab.status()["episode"], lab.status()["stops"]) == (0, 0)

        lab.put("start")
        streams = {
            "status",
            "joint_states",
            "joint_commands",
            "camera/side",
            "camera/wrist",
            "input/side",
            "ticks",
        }
        until(lambda: len(seen) >= len(streams))
    assert seen == {f"tactus/sim/{name}" for name in streams} and not asked
    assert not any(
        each.attachment and each.attachment.to_bytes() == b"forged"
        for each in list(everything)
    )


def test_driver_cannot_publish_joint_commands_or_states_either(lab, people):
    everything = lab.watch("**")
    with session_of(people["dana"]) as driver:
        for name in (
            "joint_commands",
            "joint_states",
            "status",
            "arm/hold",
            "heartbeat",
        ):
            driver.put(f"tactus/sim/{name}", "forged")

        def passed():
            return [
                str(s.key_expr)
                for s in list(everything)
                if s.payload.to_bytes() == b"forged"
            ]

        assert until(passed) == ["tactus/sim/heartbeat"]


def test_no_certificate_or_another_rigs_gets_no_connection(
    lab, people, tmp_path_factory
):
    other = Lab(tmp_path_factory.mktemp("other"))
    other.write_rig()
    stranger = json.loads(
        Path(certify(other, f"127.0.0.1:{lab.port}", *ROLES)["dana"]).read_text()
    )
    # It trusts the daemon, so the refusal is the daemon's.
    authority = "root_ca_certificate_base64"
    ours = json.loads(Path(people["dana"]).read_text())["transport"]["link"]["tls"]
    stranger["transport"]["link"]["tls"][authority] = ours[authority]
    (lab.folder / "stranger.json").write_text(json.dumps(stranger))
    assert (
        "credentials were made"
        in lab.tactus("start", "--credentials", "stranger.json")[1]["error"]
    )
    assert lab.tactus("start", "--connect", f"tcp/127.0.0.1:{lab.port}")[0] == 1

    stranger["transport"]["link"]["tls"] = {authority: ours[authority]}
    with pytest.raises(zenoh.ZError):
        zenoh.open(zenoh.Config.from_json5(json.dumps(stranger)))
    assert lab.status()["episode"] == 0


def test_one_connection_carries_heavy_traffic_both_ways(lab, people):
    with session_of(people["wendy"]) as watcher:
        watcher.declare_subscriber("tactus/sim/**", lambda _: None)
        # Zenoh may have no route yet for a new session's first query.
        until(lambda: list(watcher.get("tactus/sim/status")))
        for _ in range(500):
            queries = [watcher.get("tactus/sim/status") for _ in range(8)]
            assert all(reply.ok for (reply,) in queries)


def test_certify_keeps_the_rigs_text_and_the_earlier_credentials(lab, people):
    lab.close()
    rig = lab.folder / "rig.toml"
    rig.write_text("\ufeff" + rig.read_text().replace("\n", "\r\n"))
    code, added = lab.tactus("certify", "--config", rig, "--stop", "wendy", "zoë")
    assert code == 0 and rig.read_text("utf-8-sig").startswith(
        "# The built-in simulator"
    )
    for file in (added["authority"], *added["credentials"].values()):
        assert stat.S_IMODE(Path(file).stat().st_mode) == 0o600

    lab.launch()
    for file in (people["sam"], *added["credentials"].values()):
        assert lab.tactus("stop", "--credentials", file)[0] == 0

    before = rig.read_bytes()
    (lab.folder / "twin.toml").write_text(EXAMPLE)
    twin = ["certify", "--config", "twin.toml", "--host", "127.0.0.2"]
    assert "another rig" in lab.tactus(*twin)[1]["error"]
    Path(added["authority"]).unlink()
    for options, words in [
        (["--watch", "../x"], "letters"),
        (["--drive", "policy-host"], "a host's name"),
        (["--watch", "a", "--drive", "a"], "twice"),
        (["--watch", "a"], "put it back"),
    ]:
        assert words in lab.tactus("certify", "--config", rig, *options)[1]["error"]
    assert rig.read_bytes() == before


def test_motion_lasts_as_long_as_its_own_heartbeat(lab):
    lab.run(still(lab))
    assert lab.ask("start", '{"heartbeat": {"id": 7, "timeout_s": 0.5}}')["accepted"]

    def beat(id):
        lab.session.put("tactus/sim/heartbeat", str(id))
        return lab.status()

    assert (
        until(lambda: (status := beat(7))["tick"] > 20 and status)["state"] == "running"
    )
    status = until(lambda: (status := beat(8))["state"] == "idle" and status)
    assert status["reason"] == "no heartbeat came from the operator for 0.5 s"

    lab.ask("start")
    assert lab.wait_for(lambda status: status["tick"] > 12)["state"] == "running"


@pytest.mark.parametrize(
    ("end", "reason"),
    [
        (signal.SIGHUP, "stopped by"),
        (signal.SIGKILL, "no heartbeat"),
        (None, "no heartbeat"),
    ],
)
def test_closing_the_terminal_or_losing_the_link_stops_a_foreground_start(
    lab, end, reason
):
    lab.endpoint = None
    lab.write_rig(still(lab))
    with Network() as network:
        file = certify(lab, network.POLICY, *ROLES)["dana"]
        lab.launch(within=network.policy)
        start = ["env", "--default-signal", *network.arm]
        cli = lab.spawn("start", "--foreground", "--credentials", file, within=start)
        assert lab.wait_for(lambda status: status["tick"] > 22)["state"] == "running"

        if end:
            cli.send_signal(end)
        else:
            network.set(loss=1)
        assert (
            reason in lab.wait_for(lambda status: status["state"] == "idle")["reason"]
        )
        lab.close()


def test_flood_is_limited_and_a_stop_passes_it(lab):
    lab.run(still(lab))
    lab.ask("start")
    flood = [sys.executable, REPOSITORY / "tests/support/flood.py", lab.endpoint]
    floods = [
        subprocess.Popen([*flood, kind, "cmd/recover", "status"])
        for kind in ("put", "get", "get")
    ]
    lab.others += floods
    until(lambda: "a second" in lab.ask("recover")["reason"])
    time.sleep(1)

    # One that no longer reads its answers would hold up whoever writes them.
    floods[-1].send_signal(signal.SIGSTOP)
    time.sleep(0.2)
    tick = lab.status()["tick"]
    lab.put("stop")
    outcome = lab.wait_for(lambda status: status["last_episode"])["last_episode"]
    assert (outcome["reason"], outcome["overruns"]) == ("stopped by the operator", 0)
    assert outcome["ticks"] - tick < 10
    assert lab.tactus("stop", "--connect", lab.endpoint)[0] == 0
    for process in floods:
        process.kill()


def test_subscriber_that_stalls_on_its_answers_delays_no_joint_command(lab):
    lab.run(still(lab))
    script = f"""
import time, zenoh
from conftest import connect
session = connect("{lab.endpoint}")
kept = session.declare_subscriber("tactus/sim/**", zenoh.handlers.FifoChannel(1))
time.sleep(0.5)
for _ in range(5000):
    session.get("tactus/sim/status", priority=zenoh.Priority.REAL_TIME)
time.sleep(60)
"""
    commands = lab.watch("joint_commands")
    lab.ask("start")
    lab.others.append(
        subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parent)
    )
    lab.wait_for(lambda status: status["tick"] > 60 or status["state"] != "running")

    # A held-up command would have expired, or found its queue full.
    sequences = [
        json.loads(each.attachment.to_bytes())["sequence"] for each in list(commands)
    ]
    assert len(sequences) > 50 and sequences == list(
        range(sequences[0], sequences[-1] + 1)
    )
    lab.others[-1].kill()


def test_arm_and_camera_of_the_kind_zenoh_work_over_tls_with_the_role_drive(lab):
    lab.endpoint = None
    bundle = toy_bundle.write(lab.folder / "toy", pose=POSE, turn=("shoulder", 0.015))
    lab.write_rig(bundle, devices=ARM + CAMERA)
    files = certify(lab, f"127.0.0.1:{lab.port}", "--drive", "robot")
    lab.daemon = lab.popen(["run", "--config", "rig.toml"])
    until(lab.listening)

    with session_of(files["robot"]) as session:
        for peer in (robot := Robot(POSE), Camera()):
            peer.start(session)
            lab.peers.append(peer)
        until(lambda: lab.tactus("status")[0] == 0)
        status = lab.tactus("start", "--foreground")[1]
        assert status["reason"] == "reached max_steps, 30"
        assert robot.pose["shoulder"] == pytest.approx(0.45, abs=0.05)
        lab.close()
