"""The commands that read recordings, each timed as a whole on a short and a long episode."""

import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
from cases import EVERY
from chores import seconds
from mcap.reader import make_reader
from race import binary, prepare, tactus
from targets import faster, within

RATE_HZ = 15
EPISODES = 1000
# Both lie equally far after a snapshot.
EARLY, LATE = 225, 3375


def record(folder, *options):
    results = tactus("eval", "--record", folder, *options)["results"]
    return [(Path(each["recording"]), each["ticks"]) for each in results]


def peak_mb(*words):
    """The kernel's own figure would begin at the size of this process."""
    command = [binary(), *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        peak = 0
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")
            peak = int(status[1].split()[0]) if status[1:] else peak
    assert process.returncode == 0
    return peak * 1024 / 1e6


def megabytes_read(*words):
    script = '"$@" >/dev/null && cat /proc/$$/io'
    counts = subprocess.check_output(["sh", "-c", script, "sh", binary(), *words])
    return int(counts.split()[1]) / 1e6


def python_reads_summaries(folder):
    began = perf_counter()
    for path in folder.glob("*.mcap"):
        with path.open("rb") as file:
            for metadata in make_reader(file).iter_metadata():
                json.loads(metadata.metadata["json"])
    return perf_counter() - began


def of_report(folder):
    day = folder / "day"
    record(day, "--episodes", EPISODES)
    size = sum(path.stat().st_size for path in day.glob("*.mcap")) / 1e6

    name = f"report on {EPISODES:,} episodes"
    ours, theirs = seconds(binary(), "report", day), python_reads_summaries(day)
    rows = [
        within(
            f"{name}: read against stored",
            megabytes_read("report", day),
            size,
            0.1,
            "MB",
        ),
        faster(
            f"{name}: against Python's mcap reading the metadata", ours, theirs, 2, "s"
        ),
    ]
    page = ["--html", folder / "r.html", "--csv", folder / "r.csv"]
    return rows, {f"{name}, with HTML and CSV": seconds(binary(), "report", day, *page)}


def post_mortem(options):
    """Rows for the targets, and seconds by command."""
    bundle = prepare(EVERY["recat-demo"], options.work, "f32") / "f32"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (short,) = record(folder / "short")
        (memoact,) = record(folder / "memoact", "--policy", "memoact")
        ((tenth, _),) = record(folder / "tenth", "--bundle", bundle, "--max-steps", 350)
        (long,) = record(folder / "long", "--bundle", bundle)

        rows, waits = of_report(folder)
        for title, (file, ticks) in (
            ("ReCAT", short),
            ("MemoAct", memoact),
            ("ReCAT", long),
        ):
            name = f"replay of {ticks} ticks of {title}: against real time"
            rows.append(
                faster(
                    name, seconds(binary(), "replay", file), ticks / RATE_HZ, 20, "s"
                )
            )

        seek = lambda tick: seconds(binary(), "replay", long[0], "--tick", tick, runs=1)
        early, late = map(
            statistics.median,
            zip(*((seek(EARLY), seek(LATE)) for _ in range(21)), strict=True),
        )
        rows.append(
            within(f"seek: to tick {LATE} against {EARLY}", late, early, 1.1, "s")
        )
        name = f"replay's peak memory: {long[1]} ticks against 350"
        rows.append(
            within(
                name, peak_mb("replay", long[0]), peak_mb("replay", tenth), 1.1, "MB"
            )
        )

        for file, ticks in (short, long):
            for title, *words in (
                ["inspect"],
                ["replay", "--control-only"],
                ["what-if", "--seed", 99],
                ["explain", "--tick", ticks - 1],
                ["export", "--video", folder / "video.mp4"],
                ["export", "--lerobot", folder / f"dataset-{ticks}", "--all"],
            ):
                name = f"`tactus {' '.join([title, *words[:1]])}`, {ticks} ticks"
                waits[name] = seconds(binary(), title, file, *words, runs=1)
    return rows, waits


def explained_rank(file, task):
    """Where `explain` ranks the task's cue, which the gripper's moves date; None if nowhere."""
    tactus("inspect", file, "--dump", dump := file.with_suffix(".npz"))
    joints = np.load(dump)["joint_states"]
    picked, put_down, picked_again, *_ = (
        np.flatnonzero(np.diff(joints[:, 7] < 0.06)) + 1
    )
    if task == "timer":
        moves = np.abs(np.diff(joints[:, :7], axis=0)).max(1) > 0.01
        tick = put_down + 200 + moves[put_down + 200 :].argmax()
    else:
        tick = picked_again + 16

    for rank, moment in enumerate(
        tactus("explain", file, "--tick", tick)["ranking"], 1
    ):
        first, last = moment["ticks"]
        if (
            first <= put_down <= last
            if task == "timer"
            else first < picked and last < put_down + 10
        ):
            return rank
    return None


def explanations():
    """By policy and task: the episodes, and those in which the cue ranks first and second."""
    found = {}
    for policy, task in (
        ("recat", "recall"),
        ("memoact", "recall"),
        ("recat", "timer"),
    ):
        with tempfile.TemporaryDirectory() as folder:
            options = [
                "--policy",
                policy,
                "--task",
                task,
                "--episodes",
                20,
                "--seed",
                900,
            ]
            ranks = [explained_rank(file, task) for file, _ in record(folder, *options)]
        found[f"{policy} on {task}"] = [len(ranks), ranks.count(1), ranks.count(2)]
    return found
