"""Tactus against itself and against cyclictest: long episodes, contention, the servo."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cases import EVERY
from race import ROOT, binary, gpu_backends, manifest, prepare, tactus, take_turns
from targets import within

sys.path.append(str(ROOT / "tests/python"))

SERVO_PRIORITY = 80
HISTOGRAM_US = 100_000


def growth(options):
    bundle = prepare(EVERY["recat-paper"], options.work, "f32") / "f32"
    turns, last = 24, manifest(bundle)["timing"]["max_steps"]
    command = [
        binary(),
        "bench",
        bundle,
        "--backend=cpu",
        f"--threads={options.threads}",
    ]
    command += ["--turn=1", "--seconds=0", "--json"]
    commands = {
        tick: [*command, f"--from-tick={tick}"] for tick in (10, last - turns - 1)
    }

    reports = take_turns("growth", commands, turns, options.work).values()
    early, late = (report["stages"]["tick"]["p50_ms"] for report in reports)
    return [
        within(
            f"recat-paper tick: up to step {last} against from step 10",
            late,
            early,
            1.1,
        )
    ]


def contention(options):
    rows = []
    for name, seconds in (
        ("recat-demo", 30),
        ("recat-3-cameras", 20),
        ("memoact-1-camera", 40),
    ):
        bundle = prepare(EVERY[name], options.work, "f32") / "f32"
        words = [
            "bench",
            bundle,
            "--backend",
            "cpu",
            "--threads",
            1,
            "--seconds",
            seconds,
        ]
        alone, beside = (
            tactus(*words, "--planner", planner)["paced"]["tick"]["p99_ms"]
            for planner in ("between", "constantly")
        )
        rows.append(
            within(
                f"{name} tick p99: beside the planner against alone", beside, alone, 1.3
            )
        )
    return rows


def memory(options):
    """Resident memory after the first tenth of 100,000 ticks, and at their end."""
    command = [binary(), "eval", "--episodes", "600", "--json"]
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(command, stdout=output) as process,
    ):
        samples = []
        while process.poll() is None:
            samples.append(_resident_mb(process.pid))
            time.sleep(0.5)
        output.seek(0)
        ticks = sum(result["ticks"] for result in json.load(output)["results"])

    assert ticks >= 100_000, ticks
    name = f"memory: after {ticks:,} ticks against after a tenth of them"
    return [within(name, max(samples), samples[len(samples) // 10], 1.02, "MB")]


def _resident_mb(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 1e6


def servo(options):
    """Episodes back to back, with two 640x480 cameras, a recording and a viewer."""
    from conftest import SIM_ARM, SIM_CAMERA, Lab

    if not shutil.which("cyclictest"):
        sys.exit("`servo` needs cyclictest; install rt-tests, or leave this part out")
    bundle = prepare(EVERY["recat-vga"], options.work, "f32") / "f32"

    with tempfile.TemporaryDirectory(dir=options.work) as folder:
        lab, outcomes, previews = Lab(Path(folder)), [], []
        try:
            lab.run(
                bundle,
                devices=SIM_ARM + SIM_CAMERA.replace("256, 192", "640, 480"),
                policy="",
            )
            if not lab.status()["real_time_priority"]:
                sys.exit("`servo` needs real-time priority; raise `ulimit -r` to 80")
            lab.session.declare_subscriber(
                "tactus/sim/camera/*", lambda _: previews.append(1)
            )

            histogram = Path(folder, "cyclictest.json")
            command = [
                "cyclictest",
                "--quiet",
                "--mlockall",
                "--default-system",
                "--interval=1000",
            ]
            command += [f"--priority={SERVO_PRIORITY}", f"--histogram={HISTOGRAM_US}"]
            command += [
                f"--duration={round(60 * options.minutes)}",
                f"--json={histogram}",
            ]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as cyclictest:
                while cyclictest.poll() is None:
                    outcomes.append(_episode(lab, cyclictest))
            ours = lab.status()["servo_lateness"]["p99_ms"]
        finally:
            lab.close()
        theirs = _p99_ms(json.loads(histogram.read_text())["thread"]["0"])

    assert previews, "the viewer saw nothing"
    ticks = sum(outcome["ticks"] for outcome in outcomes)
    # The loop skips no step: it catches up after an overrun, or ends with a fault.
    lost = sum(outcome["lost_ticks"] + outcome["fault"] for outcome in outcomes)
    late = sum(outcome["overruns"] for outcome in outcomes)
    name = f"steps lost to a fault or by the recorder in {options.minutes:g} minutes ({late} overran)"
    return [
        within("servo wake-up p99: against cyclictest", ours, theirs, 1.5),
        within(name, lost, ticks, 0, "steps"),
    ]


def _episode(lab, cyclictest):
    lab.carry_out("recover" if lab.status()["state"] == "fault" else "home")
    answer = lab.ask("start")
    assert answer["accepted"], answer["reason"]
    while (status := lab.status())["state"] not in ("idle", "fault"):
        if cyclictest.poll() is not None:
            lab.put("stop")
        time.sleep(0.2)
    return status["last_episode"]


def _p99_ms(thread):
    seen = 0
    for microseconds, count in sorted(
        (int(k), v) for k, v in thread["histogram"].items()
    ):
        seen += count
        if seen >= 0.99 * thread["cycles"]:
            return microseconds / 1e3
    return HISTOGRAM_US / 1e3


def gpu_latency(options):
    """The sum of the two p99s, which is no less than the p99 of the sum."""
    bundle = prepare(EVERY["recat-paper"], options.work, "f32", "fp16") / "fp16"
    rows = []
    for backend in gpu_backends():
        paced = tactus("bench", bundle, "--backend", backend, "--seconds", 60)["paced"]
        ours = paced["tick"]["p99_ms"] + paced["plan"]["p99_ms"]
        rows.append(
            within(f"recat-paper tick plus plan, p99 at 15 Hz on {backend}", ours, 5, 1)
        )
    return rows
