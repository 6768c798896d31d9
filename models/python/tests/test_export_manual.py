"""The code of docs/own-policy.md, as it stands there."""

import dataclasses
import re
import runpy
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import torch

from tactus_policy.export import from_arrays

REPOSITORY = Path(__file__).parents[3]
PAGE = (REPOSITORY / "docs/own-policy.md").read_text()


def blocks(heading):
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^```\w+\n(.*?)^```", section, re.DOTALL | re.MULTILINE)


def until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.2)
    return result


def test_gru_example_runs_an_episode_under_the_daemon(
    binary, tactus, tmp_path, monkeypatch
):
    script, shell = blocks("A GRU policy on the simulator")
    assert len((script + shell).splitlines()) < 40
    record, export, configure, run = shell.replace("tactus ", f"{binary} ").splitlines()

    # The example rig, on a free port and with room for a busy machine.
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = probe.getsockname()
    endpoint = "tcp/{}:{}".format(*address)
    rig = (REPOSITORY / "deploy/sim.toml").read_text()
    rig += f'[zenoh]\nlisten = ["{endpoint}"]\n'
    rig = rig.replace("[policy]", "[policy]\ndelay_ticks = 4")
    monkeypatch.chdir(tmp_path)
    Path("deploy").mkdir()
    Path("deploy/sim.toml").write_text(f'{rig}\n[recording]\ndir = "sessions"\n')
    Path("gru.py").write_text(script)

    subprocess.run(record, shell=True, check=True)
    torch.manual_seed(0)
    runpy.run_path(export.removeprefix("python "))
    subprocess.run(configure, shell=True, check=True)

    def answering():
        assert daemon.poll() is None, "the daemon has exited"
        ask = [binary, "status", "--connect", endpoint]
        return subprocess.run(ask, capture_output=True, check=False).returncode == 0

    def status():
        return tactus("status", "--connect", endpoint)

    with subprocess.Popen(f"exec {run}", shell=True) as daemon:
        try:
            until(answering)
            until(lambda: status()["state"] == "idle")
            tactus("start", "--connect", endpoint)
            episode = until(lambda: status()["last_episode"])
        finally:
            daemon.terminate()

    assert daemon.returncode == 0
    assert (episode["ticks"], episode["reason"]) == (45, "reached max_steps, 45")
    (recording,) = Path("sessions").rglob("*.mcap")
    assert tactus("replay", recording)["ticks"] == 45


def test_arrays_example_gives_the_interface_that_it_describes():
    (code,) = blocks("The interface and the example")
    names = {
        "dataclasses": dataclasses,
        "from_arrays": from_arrays,
        "frames": np.zeros((2, 480, 640, 3), np.uint8),
        "positions": np.zeros((2, 3)),
        "mean": np.float32([1, 2, 3]),
        "std": np.ones(3),
        "step_size": 0.25,
    }
    exec(code, names)  # noqa: S102
    interface = names["interface"]

    assert interface.cameras[0].source == (640, 480)
    assert (interface.state.offset, interface.action.scale) == ((1, 2, 3), (0.25,) * 3)
    assert (interface.action_kind, interface.absolute) == ("delta", ("gripper",))
