"""The units, the notify protocol and the Debian package. tests/guest runs them under systemd."""

import gzip
import json
import os
import re
import socket
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest
from conftest import BINARY, EXAMPLE, REPOSITORY

UNITS = ["tactus.service", "tactus-arm.service"]
WATCHDOG_S = 1


def run(*command, **options):
    done = subprocess.run(
        command, capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def settings_of(unit):
    """Each key's values, in order."""
    settings = {}
    text = (REPOSITORY / "systemd" / unit).read_text()
    for key, value in re.findall(r"^(\w+)=(.*)", text, re.MULTILINE):
        settings.setdefault(key, []).append(value)
    return settings


class Package:
    """Built, and unpacked outside the checkout."""

    def __init__(self, folder, *options):
        build = [sys.executable, REPOSITORY / "deploy/build-deb", "--out", folder]
        self.deb = run("nice", *build, *options, cwd=folder).stdout.strip()
        self.root = folder / "root"
        self.home = folder / "home"
        self.home.mkdir()
        run("dpkg-deb", "--raw-extract", self.deb, self.root)

    def depends(self):
        field = run("dpkg-deb", "--field", self.deb, "Depends").stdout
        return {entry.split()[0] for entry in field.split(",")}

    def tactus(self, *arguments):
        """With an empty home, no programs to call, and only a loopback of its own."""
        as_root = ["--map-root-user"] if os.geteuid() else []
        offline = [
            "unshare",
            "--net",
            *as_root,
            sys.executable,
            "-c",
            LOOPBACK_THEN_EXEC,
        ]
        clean = ["env", "-i", f"HOME={self.home}", "PATH=/nowhere"]
        command = [self.root / "usr/bin/tactus", *arguments, "--json"]
        return json.loads(run(*offline, *clean, *command, cwd=self.home).stdout)


# SIOCSIFFLAGS with IFF_UP, so that the tests need no iproute2.
LOOPBACK_THEN_EXEC = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
os.execvp(sys.argv[1], sys.argv[1:])
"""


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return Package(tmp_path_factory.mktemp("package"), "--binary", BINARY)


@pytest.mark.parametrize("unit", UNITS)
def test_systemd_finds_nothing_wrong_with_a_unit(package, unit, tmp_path):
    text = (package.root / "usr/lib/systemd/system" / unit).read_text()
    (tmp_path / unit).write_text(
        text.replace("=/usr/bin/", f"={package.root}/usr/bin/")
    )

    # An unknown key is only a warning, and other units on this machine may have theirs.
    pages = {**os.environ, "MANPATH": str(package.root / "usr/share/man")}
    done = run("systemd-analyze", "verify", tmp_path / unit, env=pages)
    assert "tactus" not in done.stdout + done.stderr


@pytest.mark.parametrize("unit", UNITS)
def test_a_unit_has_an_exposure_of_at_most_three(unit):
    options = ["--offline=true", "--threshold=30"]
    run("systemd-analyze", "security", *options, REPOSITORY / "systemd" / unit)


@pytest.mark.parametrize("unit", UNITS)
def test_a_unit_grants_real_time_and_does_not_retry_a_bad_rig(unit):
    settings = settings_of(unit)
    assert settings["Type"] == ["notify"] and "WatchdogSec" in settings
    assert "78" in settings["RestartPreventExitStatus"][0].split()
    assert settings["LimitRTPRIO"] == ["80"] and settings["LimitMEMLOCK"] == [
        "infinity"
    ]
    assert settings["SystemCallFilter"] == ["@system-service", "~@privileged"]
    assert not settings.keys() & {"RestrictRealtime", "PrivateUsers", "ProcSubset"}


def test_the_policy_unit_leaves_cameras_and_gpus_usable():
    settings = settings_of("tactus.service")
    closing_devices = {"PrivateDevices", "DevicePolicy", "DeviceAllow", "ProtectClock"}
    assert not settings.keys() & {*closing_devices, "MemoryDenyWriteExecute"}
    assert "AF_NETLINK" in settings["RestrictAddressFamilies"][0]


def test_the_package_has_what_an_installation_needs(package):
    for pattern in [
        "usr/lib/tactus/onnxruntime-cpu-*/ThirdPartyNotices.txt",
        "usr/lib/udev/rules.d/*realsense.rules",
        "usr/lib/tmpfiles.d/tactus.conf",
        "usr/share/tactus/rigs/franka.toml",
        "usr/share/tactus/rigs/realman.toml",
        "usr/share/man/man1/tactus.1.gz",
        "usr/share/bash-completion/completions/tactus",
        "usr/share/zsh/vendor-completions/_tactus",
        "usr/share/fish/vendor_completions.d/tactus.fish",
        "usr/share/doc/tactus/copyright",
    ]:
        assert list(package.root.glob(pattern)), pattern

    notices = (package.root / "usr/share/doc/tactus/crates.txt.gz").read_bytes()
    assert b"== zenoh " in gzip.decompress(notices)
    assert package.depends() == {"libc6", "libgcc-s1", "libstdc++6", "systemd"}
    for line in run("dpkg-deb", "--contents", package.deb).stdout.splitlines():
        assert re.match(r"(drwxr-xr-x|-rwxr-xr-x|-rw-r--r--) root/root ", line), line


def test_every_link_between_the_packaged_pages_leads_somewhere(package):
    pages = list((package.root / "usr/share/doc/tactus").rglob("*.md"))
    assert len(pages) > 20
    for page in pages:
        for file, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()
        ):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [
                    re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles
                ]
                assert anchor in anchors, (page.name, file, anchor)


def test_the_packaged_rig_survives_upgrades_and_opens_no_port(package):
    assert "/etc/tactus/rig.toml" in (package.root / "DEBIAN/conffiles").read_text()
    rig = tomllib.loads((package.root / "etc/tactus/rig.toml").read_text())
    assert rig["arms"]["main"]["kind"] == "sim" and "zenoh" not in rig


def test_the_demo_runs_from_the_package_without_a_download(package):
    result = package.tactus("demo", "--episodes", "1")
    assert (result["episodes"], result["successes"]) == (1, 1)
    assert not list(package.home.rglob("libonnxruntime*"))


def test_the_realsense_package_brings_its_library(tmp_path):
    package = Package(tmp_path, "--realsense", "--binary", f"{BINARY}-realsense")
    binary, folder = package.root / "usr/bin/tactus", package.root / "usr/lib/tactus"
    assert "cameras" in package.tactus("devices")

    loaded = re.findall(r"=> (\S+)", run("env", "-i", "/usr/bin/ldd", binary).stdout)
    outside = [
        path for path in loaded if not Path(path).resolve().is_relative_to(folder)
    ]
    assert all(
        re.search(r"/lib(c|m|dl|rt|pthread|udev|cap)\.so", path) for path in outside
    ), outside

    for file in (binary, *folder.glob("realsense/*.so*")):
        dynamic = run("readelf", "--dynamic", file).stdout
        (path,) = re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", dynamic)
        assert re.fullmatch(r"\$ORIGIN[^:]*", path), file
        assert b"peers/realsense/conda" not in file.read_bytes(), file

    assert "libudev1" in package.depends()
    assert "Apache-2.0" in (folder / "realsense/NOTICES.txt").read_text()


def test_a_binary_without_the_driver_makes_no_realsense_package(tmp_path):
    with pytest.raises(AssertionError, match="built without `--features realsense`"):
        Package(tmp_path, "--realsense", "--binary", BINARY)
    assert not list(tmp_path.glob("*.deb"))


class Manager:
    """Plays systemd's part of the notify protocol."""

    def __init__(self, folder):
        self.folder = folder
        self.process = None
        self.heard = []
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(str(folder / "notify"))
        self.environment = {
            **os.environ,
            "TACTUS_RUNTIME_DIR": str(folder),
            "XDG_DATA_HOME": str(folder),
        }

    def start(self, binary, command, rig):
        self.binary = binary
        (self.folder / "rig.toml").write_text(rig)
        # As systemd does, tell the daemon that the watchdog is meant for its own process.
        with_pid = ["sh", "-c", 'WATCHDOG_PID=$$ exec "$@"', "sh"]
        self.process = subprocess.Popen(
            [*with_pid, binary, command, "--config", self.folder / "rig.toml"],
            env={
                **self.environment,
                "NOTIFY_SOCKET": str(self.folder / "notify"),
                "WATCHDOG_USEC": str(WATCHDOG_S * 10**6),
            },
        )

    def hears(self, wanted, within_s=60):
        deadline = time.monotonic() + within_s
        while (left := deadline - time.monotonic()) > 0:
            self.socket.settimeout(left)
            try:
                lines = self.socket.recv(65536).decode().splitlines()
            except TimeoutError:
                break
            self.heard += lines
            if wanted in lines:
                return True
        return False

    def tactus(self, command):
        return json.loads(
            run(self.binary, command, "--json", env=self.environment).stdout
        )


@pytest.fixture
def manager(tmp_path):
    manager = Manager(tmp_path)
    yield manager
    if manager.process:
        manager.process.kill()
        manager.process.wait()
    manager.socket.close()


@pytest.mark.parametrize("command", ["run", "arm"])
def test_a_daemon_says_ready_feeds_the_watchdog_and_says_stopping(
    package, manager, command
):
    link = f'[arm_host]\nendpoint = "unixsock-stream/{manager.folder}/link.socket"\n'
    rig = f"{EXAMPLE}\n{link if command == 'arm' else ''}"
    manager.start(package.root / "usr/bin/tactus", command, rig)
    assert manager.hears("READY=1")

    # The command line would wait for a daemon that is not there yet; a socket does not.
    with socket.socket(socket.AF_UNIX) as probe:
        name = "sim.sock" if command == "run" else "sim.arm.sock"
        probe.connect(str(manager.folder / name))
    if command == "run":
        assert manager.tactus("status")["state"] == "idle"

    assert all(manager.hears("WATCHDOG=1", within_s=10) for _ in range(4))
    assert any(line.startswith("STATUS=") for line in manager.heard)

    manager.process.terminate()
    assert manager.hears("STOPPING=1")
    assert manager.process.wait(timeout=20) == 0


def test_a_hung_tick_starves_the_watchdog_and_the_next_run_is_idle(package, manager):
    binary = package.root / "usr/bin/tactus"
    stall = "[sim.inject]\ntick_stall = { at_tick = 5, ms = 60000 }\n"
    manager.start(binary, "run", f"{EXAMPLE}\n{stall}")
    assert manager.hears("READY=1") and manager.hears("WATCHDOG=1")

    manager.tactus("start")
    deadline = time.monotonic() + 20
    while manager.hears("WATCHDOG=1", within_s=2 * WATCHDOG_S):
        assert time.monotonic() < deadline, "the watchdog is still fed"
    assert manager.process.poll() is None

    manager.process.kill()
    manager.process.wait()
    manager.start(binary, "run", EXAMPLE)
    assert manager.hears("READY=1")
    status = manager.tactus("status")
    assert status["state"] == "idle" and "abruptly" in status["reason"]


@pytest.mark.parametrize("command", ["run", "arm"])
def test_a_bad_rig_exits_with_78_and_is_never_ready(package, manager, command):
    rig = EXAMPLE.replace("[policy]", "[polcy]")
    manager.start(package.root / "usr/bin/tactus", command, rig)
    assert manager.process.wait(timeout=20) == 78
    assert not manager.hears("READY=1", within_s=0.1)
