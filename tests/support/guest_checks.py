"""What tests/guest runs, as root, inside its guest. It sets the clock and installs packages.

The guest boots twice: a successful first run ends in a reboot, and the second in a power-off.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
import traceback
from contextlib import contextmanager
from pathlib import Path

FILES = Path("/mnt")
RIG = Path("/etc/tactus/rig.toml")
RECORDINGS = Path("/var/lib/tactus/recordings")
SOCKET = Path("/run/tactus/sim.sock")
REBOOTED = Path("/root/rebooted")
UNITS = ("tactus", "tactus-arm")


def attempt(command, user=None):
    """As a user, the command gets a login of its own, with that user's groups and limits."""
    shell = ["runuser", "--login", user, "-c"] if user else ["sh", "-c"]
    return subprocess.run(
        [*shell, command], capture_output=True, text=True, check=False, timeout=300
    )


def run(command, user=None):
    done = attempt(command, user)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout.strip()


def show(fact):
    print(f"   {fact}")


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.3)
    return result


def unit_property(name, unit="tactus"):
    return run(f"systemctl show --value --property {name} {unit}")


def tactus(arguments):
    return json.loads(run(f"tactus {arguments} --json", "member"))


def status_when(wanted):
    return until(lambda: wanted(status := tactus("status")) and status)


def begin_episode():
    tactus("home")
    tactus("start --seed 0")
    return status_when(lambda status: status["state"] == "running" and status["tick"])


def finish_episode():
    outcome = status_when(lambda status: status["state"] in ("idle", "fault"))
    outcome = outcome["last_episode"]
    show(f"{outcome['ticks']} ticks, {outcome['overruns']} late: {outcome['reason']}")
    assert outcome["success"] and outcome["lost_ticks"] == 0, outcome
    return outcome


def assert_replays(recording):
    replay = tactus(f"replay {recording}")
    assert replay["ticks"] > 0 and replay["first_divergence"] is None, replay


def newest_recording():
    return max(RECORDINGS.glob("*/*.mcap"), key=lambda path: path.stat().st_mtime)


def journal(*matches):
    lines = run(f"journalctl --sync && journalctl --output json {' '.join(matches)}")
    return [json.loads(line) for line in lines.splitlines()]


def packaged_rig():
    return Path("/usr/share/tactus/rigs/sim.toml").read_text()


@contextmanager
def rig_changed(rig):
    run("systemctl stop tactus tactus-arm")
    RIG.write_text(rig)
    yield
    run("systemctl stop tactus tactus-arm")
    RIG.write_text(packaged_rig())


def the_package_installs_without_a_network():
    assert [link.name for link in Path("/sys/class/net").iterdir()] == ["lo"]
    show(run("systemctl --version").splitlines()[0] + ", Linux " + os.uname().release)

    run(f"dpkg --install {FILES}/tactus-1.deb")
    assert run("dpkg --verify tactus") == ""
    assert unit_property("ActiveState") == "inactive"
    assert unit_property("UnitFileState") == "disabled"
    run("man -w tactus && man -w tactus-run && man -w tactus-arm")

    run("useradd --create-home --groups tactus member && useradd --create-home visitor")
    for unit in UNITS:
        show(run(f"systemd-analyze security {unit} | tail -n 1"))


def the_packaged_rig_starts_as_it_is():
    run("systemctl start tactus")
    status = tactus("status")
    assert status["state"] == "idle"
    show(f"{status['policy']} is ready, at {status['rate_hz']} Hz")


def only_members_reach_the_robot():
    assert tactus("status")["state"] == "idle"
    assert run(f"stat --format '%a %U %G' {SOCKET}") == "660 tactus tactus"
    for protocol in ("tcp", "tcp6", "udp", "udp6"):
        assert len(Path("/proc/net", protocol).read_text().splitlines()) == 1, protocol

    for command in ("status", "start"):
        refusal = attempt(f"tactus {command}", "visitor")
        assert refusal.returncode != 0
    show(refusal.stderr.strip())
    assert tactus("status")["episode"] == 0


def the_sandbox_allows_real_time():
    status = tactus("status")
    assert status["real_time_priority"] and status["memory_locked"], status

    process = Path("/proc", unit_property("MainPID"))
    threads = [int(task.name) for task in (process / "task").iterdir()]
    priorities = {os.sched_getparam(thread).sched_priority for thread in threads}
    assert max(priorities) == 80
    show(
        f"priorities {sorted(priorities)}; "
        + run(f"grep VmLck {process}/status | xargs")
    )


def an_episode_runs_and_a_member_replays_it():
    begin_episode()
    outcome = finish_episode()

    recording = Path(outcome["recording"])
    assert recording.is_relative_to(RECORDINGS)
    assert_replays(recording)
    assert attempt(f"cat {recording}", "visitor").returncode != 0


def the_service_loads_a_bundle_that_a_member_supplies():
    (bundle,) = RECORDINGS.glob("*/bundle-*")
    run(f"cp -r {bundle} /var/lib/tactus/bundles/mine", "member")
    assert tactus("load /var/lib/tactus/bundles/mine")["refused"] is None


def the_journal_has_fields():
    entries = journal("_SYSTEMD_UNIT=tactus.service", "ROBOT=sim", "EPISODE=1")
    assert {"running", "idle"} <= {entry.get("STATE") for entry in entries}, entries
    assert any(entry.get("REASON") for entry in entries), entries
    show(f"status: {unit_property('StatusText')}")


def steps_of_the_wall_clock_do_not_touch_an_episode():
    process = unit_property("MainPID")
    begin_episode()
    for step_s in (-3600, 7200):
        time.clock_settime(time.CLOCK_REALTIME, time.time() + step_s)
        time.sleep(1)
    stepped_at = tactus("status")["tick"]

    outcome = finish_episode()
    assert stepped_at < outcome["ticks"]
    assert unit_property("MainPID") == process
    assert_replays(outcome["recording"])


def stopping_the_unit_ends_an_episode_cleanly():
    begin_episode()
    began = time.monotonic()
    run("systemctl stop tactus")
    show(f"stopped in {time.monotonic() - began:.1f} s")

    assert unit_property("Result") == "success"
    assert unit_property("ExecMainStatus") == "0"
    assert not SOCKET.exists()
    assert_replays(newest_recording())


def the_watchdog_kills_a_hung_daemon_and_it_comes_back_idle():
    stall = "\n[sim.inject]\ntick_stall = { at_tick = 5, ms = 60000 }\n"
    with rig_changed(packaged_rig() + stall):
        run("systemctl start tactus")
        before = tactus("start")
        began = time.monotonic()
        until(lambda: unit_property("Result") == "watchdog")
        show(f"killed about {time.monotonic() - began:.0f} s after the start")

        until(lambda: unit_property("ActiveState") == "active")
        after = tactus("status")
        show(f"{after['state']}: {after['reason']}")
        assert after["boot"] != before["boot"] and unit_property("NRestarts") == "1"
        assert after["state"] == "idle" and "abruptly" in after["reason"]


def a_bad_configuration_is_not_retried():
    with rig_changed(packaged_rig().replace("[policy]", "[polcy]")):
        for unit in UNITS:
            assert attempt(f"systemctl start {unit}").returncode != 0
        time.sleep(12)

        for unit in UNITS:
            assert unit_property("ActiveState", unit) == "failed"
            assert unit_property("ExecMainStatus", unit) == "78"
            assert unit_property("NRestarts", unit) == "0"
            assert "polcy" in run(f"journalctl --unit {unit} --output cat")


def the_two_units_drive_the_arm_together():
    link = '\n[arm_host]\nendpoint = "unixsock-stream//run/tactus/link.socket"\n'
    with rig_changed(packaged_rig() + link):
        # Without its arm side the policy side fails, and must keep trying.
        assert attempt("systemctl start tactus").returncode != 0
        run("systemctl start tactus-arm")
        until(lambda: unit_property("ActiveState") == "active")
        begin_episode()
        finish_episode()

        begin_episode()
        run("systemctl kill --signal KILL tactus-arm")
        status = status_when(lambda status: status["state"] == "fault")
        show(f"with the arm side killed: {status['reason']}")

        until(lambda: unit_property("ActiveState", "tactus-arm") == "active")
        until(lambda: attempt("tactus recover", "member").returncode == 0)
        begin_episode()
        run("systemctl stop tactus tactus-arm")
        assert {unit_property("Result", unit) for unit in UNITS} == {"success"}


def a_member_and_the_service_take_turns():
    """Each is killed, so that it leaves its socket and lock for the other user to take over."""
    by_hand = f"TACTUS_RUNTIME_DIR=/run/tactus tactus run --config {RIG}"
    run("systemctl start tactus")
    second = attempt(f"timeout 60 env {by_hand}", "member")
    assert second.returncode == 1, second
    show(second.stderr.splitlines()[-1])
    assert tactus("status")["state"] == "idle"
    run("systemctl kill --signal KILL tactus && systemctl stop tactus")

    run(f"{by_hand} >log 2>&1 & echo $! >pid", "member")
    try:
        until(lambda: attempt("tactus status", "member").returncode == 0, 60)
    except AssertionError as error:
        raise AssertionError(run("cat log", "member")) from error
    status = tactus("status")
    run("kill -KILL $(cat pid)", "member")
    assert status["real_time_priority"] and status["memory_locked"], status

    run("systemctl start tactus")
    assert tactus("status")["state"] == "idle"


def the_units_can_read_the_credentials_that_root_makes():
    with rig_changed(packaged_rig()):
        hosts = "--host 127.0.0.1 --arm-host 127.0.0.1"
        run(f"tactus certify --config {RIG} {hosts} --watch guest")
        run("systemctl start tactus-arm tactus")
        assert tactus("status")["state"] == "idle"


def plug_in_usb_device(name, product):
    """A loopback gadget with Intel's vendor id, on the kernel's dummy controller."""
    controller = Path("/sys/class/udc", f"dummy_udc.{name}")
    run(f"""set -e
        mkdir /sys/kernel/config/usb_gadget/{name} && cd /sys/kernel/config/usb_gadget/{name}
        echo 0x8086 >idVendor && echo 0x{product} >idProduct
        mkdir configs/c.1 functions/Loopback.0 && ln -s functions/Loopback.0 configs/c.1
        echo {controller.name} >UDC""")

    found = until(
        lambda: attempt(f"grep -lx {product} /sys/bus/usb/devices/*/idProduct").stdout
    )
    run("udevadm settle")
    return run(f"udevadm info --query name --root {Path(found.strip()).parent}")


def the_sandbox_reaches_cameras_and_gpus_and_little_else():
    run("modprobe dummy_hcd num=2 && modprobe --all libcomposite vgem vivid")
    until(Path("/sys/kernel/config/usb_gadget").exists)
    camera, other = plug_in_usb_device(0, "0b07"), plug_in_usb_device(1, "1234")

    allowed = [camera, "/dev/video0", "/dev/dri/renderD128", "/var/cache/tactus/probe"]
    Path("/srv/open").mkdir()
    Path("/srv/open").chmod(0o777)
    denied = [other, RIG, "/srv/open/probe"]
    probes = [f"test -e {path}" for path in (*allowed[:3], other)]
    probes += [f"(: <>{path})" for path in allowed]
    probes += [f"! (: <>{path})" for path in denied]
    if Path("/usr/lib/tactus/realsense").exists():
        probes.append("tactus devices")

    # A command of the unit itself gets the very sandbox that the daemon gets.
    drop_in = Path("/run/systemd/system/tactus.service.d")
    drop_in.mkdir()
    lines = [f"ExecStartPre=/bin/sh -xc {shlex.quote(probe)}\n" for probe in probes]
    (drop_in / "probes.conf").write_text("[Service]\n" + "".join(lines))
    run("systemctl daemon-reload && systemctl restart tactus")
    shutil.rmtree(drop_in)
    run("systemctl daemon-reload")

    run(f": <>{camera}", "member")
    assert attempt(f": <>{camera}", "visitor").returncode != 0
    show(f"opened {', '.join(allowed[:3])}")


def openvino_runs_in_the_sandbox():
    if not list(Path("/usr/lib/tactus").glob("onnxruntime-openvino-*")):
        show("not tried: the package was built without `--backend openvino`")
        return

    with rig_changed(
        packaged_rig().replace("[policy]", '[policy]\nbackend = "openvino"')
    ):
        run("systemctl start tactus")
        assert tactus("status")["backend"] == "openvino"


def lab_files():
    """Without the daemon's note of how it ended, which changes whenever it stops."""
    find = f"find /etc/tactus {RECORDINGS} -type f ! -name '.*.running'"
    return run(f"{find} -exec sha256sum {{}} + | sort")


def an_upgrade_keeps_the_files_and_the_running_daemon():
    RIG.write_text(f"# Edited by the lab.\n{packaged_rig()}")
    shutil.copy(RIG, "/etc/tactus/other.toml")
    run("systemctl restart tactus")
    files, boot = lab_files(), tactus("status")["boot"]

    assert "systemctl restart tactus" in run(f"dpkg --install {FILES}/tactus-2.deb")
    assert "systemctl restart tactus.service" in run("needrestart -l -r a 2>&1")
    assert lab_files() == files and tactus("status")["boot"] == boot
    assert run("stat --format '%a %U %G' /etc/tactus") == "2755 root tactus"

    run("systemctl restart tactus")
    assert tactus("status")["boot"] != boot


def an_enabled_service_is_idle_after_a_reboot():
    until(lambda: unit_property("ActiveState") == "active")
    status = tactus("status")
    assert status["state"] == "idle" and status["reason"] is None, status


def removal_stops_the_service_and_keeps_the_files():
    files = lab_files()
    run("dpkg --remove tactus")
    assert unit_property("ActiveState") == "inactive" and not SOCKET.exists()
    assert not Path("/usr/lib/tactus").exists()
    assert lab_files() == files

    run(f"dpkg --install {FILES}/tactus-2.deb && systemctl start tactus")
    assert set(lab_files().splitlines()) >= set(files.splitlines())


def a_purge_keeps_the_recordings_and_the_labs_own_rigs():
    files = [line for line in lab_files().splitlines() if not line.endswith(str(RIG))]
    run("dpkg --purge tactus")
    assert lab_files().splitlines() == files
    assert not Path("/var/cache/tactus").exists()
    assert not list(Path("/etc/systemd/system").rglob("tactus*"))
    show(f"{len(list(RECORDINGS.glob('*/*.mcap')))} recordings remain")


FIRST_BOOT = [
    the_package_installs_without_a_network,
    the_packaged_rig_starts_as_it_is,
    only_members_reach_the_robot,
    the_sandbox_allows_real_time,
    an_episode_runs_and_a_member_replays_it,
    the_journal_has_fields,
    the_service_loads_a_bundle_that_a_member_supplies,
    steps_of_the_wall_clock_do_not_touch_an_episode,
    stopping_the_unit_ends_an_episode_cleanly,
    the_watchdog_kills_a_hung_daemon_and_it_comes_back_idle,
    a_bad_configuration_is_not_retried,
    the_two_units_drive_the_arm_together,
    the_units_can_read_the_credentials_that_root_makes,
    a_member_and_the_service_take_turns,
    the_sandbox_reaches_cameras_and_gpus_and_little_else,
    openvino_runs_in_the_sandbox,
    an_upgrade_keeps_the_files_and_the_running_daemon,
]
SECOND_BOOT = [
    an_enabled_service_is_idle_after_a_reboot,
    removal_stops_the_service_and_keeps_the_files,
    a_purge_keeps_the_recordings_and_the_labs_own_rigs,
]


def passes(check):
    print(f"== {check.__name__.replace('_', ' ')} ({time.monotonic():.0f} s)")
    try:
        check()
    except (AssertionError, OSError, LookupError, subprocess.TimeoutExpired):
        traceback.print_exc(file=sys.stdout)
        print(attempt("journalctl --lines 30 --unit 'tactus*' --output cat").stdout)
        return False
    return True


def main():
    if "systemd.wants=checks.service" not in Path("/proc/cmdline").read_text():
        sys.exit("this is for the guest that tests/guest boots")

    if REBOOTED.exists():
        if all(map(passes, SECOND_BOOT)):
            print("All passed")
        run("systemctl poweroff")
    elif all(map(passes, FIRST_BOOT)):
        REBOOTED.touch()
        run("systemctl enable tactus && systemctl reboot")
    else:
        run("systemctl poweroff")


if __name__ == "__main__":
    main()
