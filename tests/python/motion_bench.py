"""Times stops and measures tracking, on each arm that can be simulated. Run by tests/bench."""

import argparse
import contextlib
import json
import os
import random
import signal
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


def flood(lab, *messages):
    script = REPOSITORY / "tests/support/flood.py"
    return [[sys.executable, script, lab.endpoint, *each.split()] for each in messages]


LOADS = {
    "busy cores": lambda lab: [[sys.executable, "-c", "while True: pass"]] * 3,
    "flood of status": lambda lab: flood(lab, *["get status"] * 3),
    "flood of stray puts": lambda lab: flood(lab, *["put stray"] * 3),
    "flood of commands": lambda lab: flood(
        lab, "put cmd/recover", *["get cmd/recover"] * 2
    ),
}


@contextlib.contextmanager
def ahead_of_the_load():
    """The operator's client shares the cores here, and its own wait is not the daemon's."""

    def schedule(policy, priority):
        for thread in Path("/proc/self/task").iterdir():
            os.sched_setscheduler(int(thread.name), policy, os.sched_param(priority))

    schedule(os.SCHED_FIFO, 1)
    try:
        yield
    finally:
        schedule(os.SCHED_OTHER, 0)


def stop_latencies(lab, stops, load):
    """Milliseconds from a client's put until the first braking setpoint has been written."""
    loaders = (
        [subprocess.Popen(command) for command in LOADS[load](lab)] if load else []
    )
    lab.others += loaders
    time.sleep(3)
    with ahead_of_the_load():
        return [stop_latency(lab, loaders) for _ in range(stops)]


def stop_latency(lab, loaders):
    # A flood of commands would have each start refused.
    for process in loaders:
        process.send_signal(signal.SIGSTOP)
    while not (answer := lab.ask("start"))["accepted"]:
        time.sleep(0.1)
        if "home" in answer["reason"]:
            lab.carry_out("home")
    for process in loaders:
        process.send_signal(signal.SIGCONT)
    lab.wait_for(lambda status: status["tick"] > 4)
    time.sleep(random.uniform(0, 0.03))

    # The daemon's stamps are Unix time as of its start, and this run is too short for drift.
    sent = time.time_ns()
    lab.put("stop")
    status = lab.wait_for(lambda status: status["state"] in ("idle", "fault"))
    assert status["state"] == "idle", status["reason"]
    return (status["braked_at_ns"] - sent) / 1e6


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


def measure(name, peer, pose, period_ms, stops, *, two_hosts=False, load=None):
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
                    process.kill()
                    process.wait()

    latencies = run(lambda lab: stop_latencies(lab, stops, load), 0.001)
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
        *(
            measure(
                f"simulator, {load}",
                built_in,
                toy_bundle.HOME,
                1,
                arguments.stops,
                load=load,
            )
            for load in LOADS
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
