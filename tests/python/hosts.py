"""What the tests of two hosts share: a network, a wall clock of their own, and the arm host."""

import contextlib
import json
import os
import socket
import subprocess
import sys

import numpy as np
from conftest import REPOSITORY, connect, until

SUPPORT = REPOSITORY / "tests/support"
# Whoever is not root becomes it in a user namespace.
AS_ROOT = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]


def inside(process, kind):
    """The start of a command that runs in a process's namespace."""
    user = ["--user", "--preserve-credentials"] if AS_ROOT else []
    return ["nsenter", f"--target={process.pid}", *user, f"--{kind}", "--wd=."]


class Network:
    """Two namespaces with nothing but a cable between them."""

    POLICY, ARM = "10.77.0.1", "10.77.0.2"

    def __enter__(self):
        self.ends = []
        pair = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        for address, end in zip((self.POLICY, self.ARM), pair, strict=True):
            wire = [sys.executable, SUPPORT / "wire.py", address, str(end.fileno())]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = subprocess.Popen(
                ["unshare", *AS_ROOT, "--net", *wire],
                pass_fds=[end.fileno()],
                text=True,
                **pipes,
            )
            end.close()
            assert process.stdout.readline() == "ready\n"
            # A cable never waits for a core.
            with contextlib.suppress(PermissionError):
                os.sched_setscheduler(process.pid, os.SCHED_RR, os.sched_param(1))
            self.ends.append(process)
        self.policy, self.arm = (inside(end, "net") for end in self.ends)
        return self

    def set(self, delay_s=0, loss=0):
        """For each direction."""
        for end in self.ends:
            print(delay_s, loss, file=end.stdin, flush=True)
            assert end.stdout.readline() == "ready\n"

    def __exit__(self, *_):
        for end in self.ends:
            end.stdin.close()
            end.wait(timeout=30)


def wall_clock(folder, shift_s):
    """The environment for a process whose wall clock follows the file `folder/shift`."""
    library = folder / "wall_clock.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", library, SUPPORT / "wall_clock.c"], check=True
    )
    (folder / "shift").write_text(str(shift_s))
    return {"LD_PRELOAD": str(library), "WALL_CLOCK_SHIFT": str(folder / "shift")}


def local_link(lab):
    """The rig's table for an arm host on this machine."""
    return f'[arm_host]\nendpoint = "unixsock-stream/{lab.sockets.name}/link"\n'


class ArmHost:
    """`tactus arm` on the lab's rig, watched through its own socket."""

    def __init__(self, lab, *options, environment=None, **process):
        environment = {"XDG_DATA_HOME": str(lab.folder)} | (environment or {})
        self.process = lab.spawn(
            "arm", "--config", "rig.toml", *options, environment=environment, **process
        )
        self.endpoint = f"unixsock-stream/{lab.sockets.name}/sim.arm.sock"

        def answers():
            assert self.process.poll() is None, "the arm host has exited"
            return lab.tactus("status", "--connect", self.endpoint)[0] == 0

        until(answers)
        self.session = connect(self.endpoint)
        lab.peers.append(self)

    def status(self):
        (reply,) = self.session.get("tactus/sim/status")
        return json.loads(reply.ok.payload.to_bytes())

    def wait_for(self, wanted):
        return until(lambda: wanted(status := self.status()) and status, self.status)

    def watch(self, name):
        samples = []
        self.session.declare_subscriber(f"tactus/sim/{name}", samples.append)
        return samples

    def stop(self):
        self.session.close()


def assert_braked_within_limits(bulletins):
    """Of the simulated Panda's first joint, which must have been moving."""
    held = (
        json.loads(each.payload.to_bytes())["tenancy"].get("held")
        for each in list(bulletins)
    )
    reports = [each["report"] for lease in held if lease for each in lease["reports"]]
    assert reports[-1]["settled"]
    engaged = [report for report in reports if report["engaged"]]
    setpoints = np.array([report["commanded"][0] for report in engaged])
    steps = np.diff([report["at"] for report in engaged]) == 1_000_000

    for order, limit in enumerate((2.175, 15, 7500), 1):
        unbroken = np.convolve(steps, np.ones(order), "valid") == order
        largest = np.abs(np.diff(setpoints, order)[unbroken]).max() * 1e3**order
        assert 0.1 < largest <= limit * 1.001, f"derivative {order} reaches {largest}"
    assert abs(setpoints[-1] - setpoints[-2]) < 1e-5
