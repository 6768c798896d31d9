"""Times stops and measures tracking, on each arm that can be simulated. Run by tests/bench."""

import argparse
import contextlib
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import arm_peers
import episode_files
import numpy as np
import toy_bundle
from conftest import REPOSITORY, SIM_ARM, SIM_CAMERA, Lab
from hosts import ArmHost, local_link

SPEED_RAD_S = 0.6


def stop_latencies(lab, stops, flood):
    """Milliseconds from a client's put until the first braking setpoint has been written."""
    latencies = []
    if flood:
        command = [sys.executable, REPOSITORY / "tests/support/flood.py", lab.endpoint]
        # A flood of commands would have each start refused.
        lab.others += [
            subprocess.Popen([*command, kind, "status"])
            for kind in ("put", "get", "get")
        ]
        time.sleep(3)
    for _ in range(stops):
        if not lab.ask("start")["accepted"]:
            lab.carry_out("home")
            assert lab.ask("start")["accepted"]
        lab.wait_for(lambda status: status["tick"] > 4)
        time.sleep(random.uniform(0, 0.03))

        # The daemon's stamps are Unix time as of its start, and this run is too short for drift.
        sent = time.time_ns()
        lab.put("stop")
        status = lab.wait_for(
            lambda status: (
                status["state"] != "running" and status["state"] != "stopping"
            )
        )
        assert status["state"] == "idle", status["reason"]
        latencies.append((status["braked_at_ns"] - sent) / 1e6)
    return latencies


def tracking_errors(lab):
    """Milliradians from each action to the setpoint and to the arm when it is due, mid-ramp."""
    topics = episode_files.read(lab.episode()["recording"])
    return {
        topic: max(
            abs(
                topics[f"/joint_{topic}"][tick + 1].position[0]
                - topics["/action"][tick].position[0]
            )
            * 1e3
            for tick in range(20, 29)
        )
        for topic in ("setpoints", "states")
    }


def measure(name, peer, pose, period_ms, stops, *, two_hosts=False, flood=False):
    def run(work, step):
        with tempfile.TemporaryDirectory() as folder, peer() as arm:
            lab = Lab(Path(folder))
            try:
                bundle = toy_bundle.write(
                    lab.folder / "toy", pose=pose, turn=("joint1", step)
                )
                lab.write_rig(
                    bundle, local_link(lab) * two_hosts, arm.table + SIM_CAMERA
                )
                if two_hosts:
                    ArmHost(lab)
                lab.launch()
                assert lab.carry_out("home")["reason"] == "at home"
                return work(lab)
            finally:
                lab.close()
                for process in lab.others:
                    process.terminate()
                    process.wait()

    latencies = run(lambda lab: stop_latencies(lab, stops, flood), 0.001)
    errors = run(tracking_errors, SPEED_RAD_S / 15)
    p50, p99, worst = np.percentile(latencies, [50, 99, 100])
    return {
        "arm": name,
        "stop_p50_ms": p50,
        "stop_p99_ms": p99,
        "stop_worst_ms": worst,
        "stop_target_ms": 2 * period_ms,
        "setpoint_error_mrad": errors["setpoints"],
        "arm_error_mrad": errors["states"],
    }


def main():
    parser = argparse.ArgumentParser(prog="tests/bench motion", description=__doc__)
    parser.add_argument("--stops", type=int, default=100)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()

    built_in = lambda: contextlib.nullcontext(argparse.Namespace(table=SIM_ARM))
    rows = [
        measure("simulator", built_in, toy_bundle.HOME, 1, arguments.stops),
        measure(
            "simulator, flooded",
            built_in,
            toy_bundle.HOME,
            1,
            arguments.stops,
            flood=True,
        ),
        measure(
            "simulator, under `tactus arm`",
            built_in,
            toy_bundle.HOME,
            1,
            arguments.stops,
            two_hosts=True,
        ),
        measure("franka-sim", arm_peers.Franka, toy_bundle.HOME, 1, arguments.stops),
        measure(
            "Realman stand-in",
            arm_peers.Realman,
            arm_peers.Realman.POSE,
            5,
            arguments.stops,
        ),
    ]

    if arguments.json:
        print(json.dumps({"arms": rows}))
        return
    print(
        "| Arm | Stop p50, ms | p99 | worst | Target | Setpoint error, mrad | Arm error, mrad |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, *figures in (row.values() for row in rows):
        print(f"| {name} | " + " | ".join(f"{figure:.2f}" for figure in figures) + " |")


if __name__ == "__main__":
    main()
