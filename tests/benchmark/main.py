"""Times Tactus beside its peers, and holds it to its targets."""

import json
import os
import shutil
from argparse import ArgumentParser
from pathlib import Path

import race
import server
import skimage.data
import steadiness
import targets
import watching
from cases import CASES, EVERY
from chores import chores
from post_mortem import explanations, post_mortem

# scikit-image's photographs. Its other pictures are drawings, scans and micrographs.
PHOTOS = [
    "astronaut.png",
    "brick.png",
    "camera.png",
    "chelsea.png",
    "clock_motion.png",
    "coffee.png",
    "coins.png",
    "grass.png",
    "gravel.png",
    "motorcycle_left.png",
    "rocket.jpg",
]
CHECKS = {
    "growth": steadiness.growth,
    "contention": steadiness.contention,
    "memory": steadiness.memory,
    "servo": steadiness.servo,
    "serve": server.serve,
    "console": watching.console,
}
PARTS = [*CASES, *CHECKS, "post-mortem", "explain", "chores"]


def parse(words):
    parser = ArgumentParser(prog="tests/bench", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    add(
        "--gpu",
        action="store_true",
        help="time the GPU instead (default part: recat-paper)",
    )
    add(
        "--threads",
        type=int,
        default=len(os.sched_getaffinity(0)),
        help="beyond the demo size (default: all cores)",
    )
    add("--minutes", type=float, default=10, help="of `servo` (default: 10)")
    add(
        "--peers", nargs="+", help="only these of eager, compile, onnxruntime, openvino"
    )
    add(
        "--work",
        type=Path,
        default=race.ROOT / "target/bench",
        help="exports are kept and reused here (default: target/bench)",
    )
    add("--json", action="store_true", help="report as JSON")
    options = parser.parse_args(words)

    options.parts = options.parts or (["recat-paper"] if options.gpu else PARTS)
    if unknown := set(options.parts) - {*PARTS, *EVERY}:
        parser.error(f"there is no part {min(unknown)}; give any of {', '.join(PARTS)}")
    options.work = options.work.resolve()
    return options


def run_case(case, options, report):
    threads = 1 if case.size == "demo" else options.threads
    entrants = race.contenders(case, threads, options.gpu)
    if options.peers:
        entrants = [
            each for each in entrants if each.runtime in (race.OURS, *options.peers)
        ]
    reports = race.race(case, options.work, entrants, threads, options.gpu)

    folder = options.work / case.name
    report["cases"] += targets.of_race(case, folder, reports, options.gpu)
    if not options.gpu:
        report["ceilings"][threads] = race.ceilings(threads, again=True)
    for contender, found in reports.items():
        floor = (
            None if options.gpu else race.floor_ms(folder, contender.precision, threads)
        )
        measured = {
            key: found.get(key)
            for key in ("stages", "action_error", "peak_memory_bytes", "load_s")
        }
        report["runs"].append(
            {
                "case": case.name,
                "contender": str(contender),
                "threads": threads,
                "floor_ms": floor,
            }
            | measured
        )


def measure(options):
    (photos := options.work / "photos").mkdir(parents=True, exist_ok=True)
    for name in PHOTOS:
        shutil.copy(Path(skimage.data.__path__[0], name), photos)

    report = {"cases": [], "runs": [], "ceilings": {}, "chores": {}, "explain": {}}
    for part in options.parts:
        if part in EVERY:
            run_case(EVERY[part], options, report)
        elif part in CHECKS:
            report["cases"] += CHECKS[part](options)
        elif part == "explain":
            report["explain"] = explanations()
        elif part == "post-mortem":
            rows, waits = post_mortem(options)
            report["cases"] += rows
            report["chores"] |= waits
        else:
            report["chores"] |= chores()
    if options.gpu and "recat-paper" in options.parts:
        report["cases"] += steadiness.gpu_latency(options)
    return report


def figure(value):
    if value is None or isinstance(value, str):
        return value or ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(titles, rows):
    lines = [
        titles,
        ["---"] * len(titles),
        *([figure(cell) for cell in row] for row in rows),
    ]
    return (
        "\n".join(f"| {' | '.join(line)} |" for line in lines) if len(lines) > 2 else ""
    )


def text(report):
    runs = table(
        [
            "Case",
            "Contender",
            "Tick",
            "Plan",
            "Cycle p50",
            "p99",
            "Floor",
            "Peak MB",
            "Error",
        ],
        (
            [
                run["case"],
                run["contender"],
                *(
                    run["stages"][stage]["p50_ms"]
                    for stage in ("tick", "plan", "cycle")
                ),
                run["stages"]["cycle"]["p99_ms"],
                run["floor_ms"],
                run["peak_memory_bytes"] / 1e6,
                f"{run['action_error']:.0e}",
            ]
            for run in report["runs"]
        ),
    )
    cases = table(
        ["Target", "Ours", "Against", "Unit", "Ratio", "Wanted", "Met"],
        (
            [
                *(row[key] for key in ("case", "ours", "peer", "unit", "ratio")),
                f"{row['sense']} {row['target']:g}",
                "yes" if row["met"] else "no",
            ]
            for row in report["cases"]
        ),
    )
    ceilings = table(
        ["Threads", "f32 GFLOP/s", "bf16", "int8", "GB/s"],
        (
            [n, *(rate / 1e9 for rate in best.values())]
            for n, best in report["ceilings"].items()
        ),
    )
    waits = table(["Chore", "Seconds"], report["chores"].items())
    aims = table(
        ["Explained", "Episodes", "Cue ranks first", "Second"],
        ([name, *counts] for name, counts in report["explain"].items()),
    )
    return "\n\n".join(filter(None, (runs, cases, ceilings, waits, aims)))


def main(words=None):
    options = parse(words)
    report = measure(options)
    print(json.dumps(report) if options.json else text(report))


if __name__ == "__main__":
    main()
