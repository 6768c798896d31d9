"""Scores the demo policies on the simulator's tasks, and repeats the papers' comparisons."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from argparse import ArgumentParser
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

from conftest import BINARY, EXAMPLE, REPOSITORY, Lab

TASKS = ("recall", "count", "timer", "sequence")
PARTS = ("scores", "timer", "comparisons")
MEMORIES = {"MemoAct": "memoact", "FIFO": "fifo", "Merge only": "merge", "None": "none"}
RULES = {"Mamba-2": "mamba2", "Mamba-3": "mamba3", "Gated DeltaNet-2": "gdn2"}
CORES = len(os.sched_getaffinity(0))
# So many daemons run at once, or 50 episodes would take an hour.
DAEMONS = 5
PLANNER_DELAY_MS = [0, 250]


@cache
def evaluate(episodes, *options):
    command = [BINARY, "eval", "--json", "--episodes", episodes, *options]
    return json.loads(subprocess.check_output(list(map(str, command))))


def score(report):
    low, high = (round(100 * share) for share in report["wilson95"])
    return f"{report['successes']} ({low} to {high} %)"


def table(*rows):
    titles, *body = (f"| {' | '.join(map(str, row))} |" for row in rows)
    print(titles, "|---" * len(rows[0]) + "|", *body, "", sep="\n", flush=True)


def scores(options, pool):
    def row(policy, task, arm):
        words = ("--policy", policy, "--task", task, "--arm", arm)
        on, off = (
            evaluate(options.episodes, *words, *more)
            for more in ([], ["--memory", "off"])
        )
        return policy, f"`{task}`", arm, score(on), score(off)

    bundles = [("recat", task, "franka") for task in TASKS]
    bundles += [("memoact", "recall", "franka"), ("memoact", "sequence", "rm65")]
    table(
        ("Policy", "Task", "Arm", f"Of {options.episodes}", "With memory off"),
        *pool.map(lambda bundle: row(*bundle), bundles),
    )


@contextlib.contextmanager
def busy_cores():
    spin = [sys.executable, "-c", "while True: pass"]
    processes = [subprocess.Popen(spin) for _ in range(CORES)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def in_real_time(seeds):
    rig = EXAMPLE.replace("recall", "timer")
    rig += (
        f"inject.planner_delay_ms = {PLANNER_DELAY_MS}\n[recording]\ndir = 'sessions'"
    )
    outcomes = []
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder))
        lab.endpoint = None
        (lab.folder / "rig.toml").write_text(rig)
        lab.launch()
        try:
            for seed in seeds:
                if lab.status()["state"] == "fault":
                    lab.carry_out("recover")
                lab.carry_out("home")
                _, status = lab.tactus("start", "--foreground", "--seed", seed)
                outcomes.append(status["last_episode"])
                assert outcomes[-1]["seed"] == seed
                lab.assert_replays(outcomes[-1])
        finally:
            lab.close()
    return outcomes


def waits(title, outcomes):
    times = [o["waited_s"] for o in outcomes if "waited_s" in o and not o["fault"]]
    on_time, faults = (
        sum(29 <= t <= 31 for t in times),
        sum(o["fault"] for o in outcomes),
    )
    counts = (sum(o[key] for o in outcomes) for key in ("late_plans", "overruns"))
    return (
        title,
        on_time,
        faults,
        len(outcomes) - on_time - faults,
        sum(o["success"] is True for o in outcomes),
        f"{min(times):.1f} to {max(times):.1f}" if times else "",
        *counts,
    )


def timer(options, pool):
    shares = [range(options.episodes)[first::DAEMONS] for first in range(DAEMONS)]
    with busy_cores(), ThreadPoolExecutor(DAEMONS) as daemons:
        live = [each for part in daemons.map(in_real_time, shares) for each in part]

    words = ("--policy", "recat", "--task", "timer", "--arm", "franka")
    whole, dropped = pool.map(
        lambda more: evaluate(options.episodes, *words, *more)["results"],
        ([], ["--drop-steps", 0.05]),
    )
    titles = ("`timer`", "Waited 29 to 31 s", "Runtime fault", "Neither", "Succeeded")
    table(
        (*titles, "Waits, s", "Late plans", "Ticks caught up with"),
        waits("Lock-step", whole),
        waits("Real time, under load", live),
        waits("Lock-step, 5 % of steps dropped", dropped),
    )


def trained(options, recipe, name, *settings):
    bundle = options.work / f"compare-{name}"
    command = [REPOSITORY / "models/demo/train", recipe, bundle, *settings]
    subprocess.run(command, stdout=sys.stderr, check=True)
    _, task, arm = f"{recipe}-franka".split("-")[:3]
    return "--bundle", bundle, "--task", task, "--arm", arm


def comparisons(options, pool):
    def memories(recipe, prefix, steps):
        return {
            title: partial(
                trained,
                options,
                recipe,
                prefix + kind,
                *("--steps", str(steps), "--set", f"memory.kind={kind}"),
            )
            for title, kind in MEMORIES.items()
        }

    entrants = {
        "MemoAct's memory, on recall": memories("memoact-recall", "", 2000),
        "MemoAct's memory, on sequence": memories(
            "memoact-sequence-rm65", "sequence-", 1500
        ),
        "ReCAT's rule, on count": {
            title: partial(
                trained, options, "recat-count", rule, "--set", f"memory.rule={rule}"
            )
            for title, rule in RULES.items()
        },
        "ReCAT's chunk delay, in ticks": {
            f"{task}, {ticks}": partial(tuple, ["--task", task, "--delay", ticks])
            for task in TASKS
            for ticks in (0, 1, 4)
        },
    }

    def run(entrant):
        return evaluate(options.episodes, *entrant())

    results = {}
    for title, group in entrants.items():
        # The first makes the demonstrations that the others share.
        first, *others = group.values()
        reports = [run(first), *pool.map(run, others)]
        results[title] = dict(zip(group, reports, strict=True))
        table((title, *group), (f"Of {options.episodes}", *map(score, reports)))
    plot(results, options.work / "comparisons.png")


def plot(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 5.5), layout="constrained")
    for axes, (title, group) in zip(
        figure.subplots(2, 2, height_ratios=[1, 2]).flat, results.items(), strict=True
    ):
        for row, report in enumerate(group.values()):
            axes.plot([100 * end for end in report["wilson95"]], [row] * 2, color="0.6")
            axes.plot(
                100 * report["successes"] / report["episodes"], row, "o", color="C0"
            )
        axes.set_yticks(range(len(group)), list(group))
        axes.set(title=title, xlim=(-4, 104), ylim=(len(group) - 0.5, -0.5))
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Success in %, with Wilson's 95 % interval", fontsize="medium")
    figure.savefig(path, dpi=100)
    print(f"The plot is {path}", file=sys.stderr)


def main():
    parser = ArgumentParser(prog="tests/bench tasks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"{', '.join(PARTS)} (default: all)")
    parser.add_argument("--episodes", type=int, default=50, help="from seed 0")
    parser.add_argument(
        "--work",
        type=Path,
        default=REPOSITORY / "target/tasks",
        help="trained policies are kept and reused here (default: target/tasks)",
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; give any of {', '.join(PARTS)}")

    with ThreadPoolExecutor(CORES) as pool:
        for part in (scores, timer, comparisons):
            if part.__name__ in (options.parts or PARTS):
                part(options, pool)


if __name__ == "__main__":
    main()
