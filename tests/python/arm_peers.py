"""franka-sim and the Realman stand-in, each with the example rig's table for its arm."""

import contextlib
import json
import math
import os
import subprocess
from pathlib import Path

from conftest import REPOSITORY


class Peer:
    def start(self, name, *arguments):
        command = [REPOSITORY / "tests/peers" / name / "serve", *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, text=True, **pipes)
        ready, *address = self.process.stdout.readline().split()
        assert ready == "ready"

        rig = (REPOSITORY / f"deploy/{name}.toml").read_text()
        table = rig[rig.index("[arms.main]") : rig.index("[cameras.side]")]
        self.table = table.replace(
            'address = ""', f'address = "{(address or arguments)[0]}"'
        )

    def order(self, line):
        print(line, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.stdin.close()
        self.process.wait(timeout=30)


class Franka(Peer):
    def __init__(self):
        # Its ports are fixed, so each process takes a loopback address of its own.
        pid = os.getpid()
        self.start("franka", f"127.200.{pid >> 7 & 127}.{(pid & 127) + 1}")
        # A robot never waits for a core, and the daemon gives it under half a second.
        with contextlib.suppress(PermissionError):
            for thread in Path(f"/proc/{self.process.pid}/task").iterdir():
                os.sched_setscheduler(int(thread.name), os.SCHED_RR, os.sched_param(1))
        # The simulated task is on the table itself.
        self.table = self.table.replace("0.02]", "0.005]")


class Realman(Peer):
    JOINTS = (0.0, 0.2, 1.2, 0.0, 1.4, 0.0)
    POSE = {f"joint{n + 1}": angle for n, angle in enumerate(JOINTS)} | {
        "gripper": 0.09
    }

    def __init__(self):
        self.start("realman")
        self.order(
            "place " + " ".join(str(math.degrees(angle) + 5) for angle in self.JOINTS)
        )
        # The stand-in is a Python process that shares the cores with the tests.
        self.table += "state_timeout_s = 1.0\nmax_backlog_s = 1.0\nmax_gap_s = 1.0\n"
