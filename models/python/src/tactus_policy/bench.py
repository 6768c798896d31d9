"""Times `tactus bench` beside PyTorch eager f32, on the same weights and threads."""

import json
import subprocess
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

from tactus_policy import untrained
from tactus_policy.arguments import count
from tactus_policy.bundle import MANIFEST, REFERENCE
from tactus_policy.checkpoint import Checkpoint
from tactus_policy.errors import InputError
from tactus_policy.recat.eager import EagerPolicy
from tactus_policy.recat.family import FAMILY

STAGES = ("prepare", "encode", "remember", "tick", "plan")
PERCENTILES = {"p50_ms": 50, "p99_ms": 99, "worst_ms": 100}
DEFAULT_STEPS = {"tiny": 400, "demo": 400, "paper": 24}
REFERENCE_STEPS = 4
CORES = torch.get_num_threads()
# In normalised units, as for `tactus verify`.
ACTION_TOLERANCE = 1e-4

# By stage, then by the names in PERCENTILES.
Timings = dict[str, dict[str, float]]


def main(arguments: list[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            work = options.work or Path(scratch)
            cases = [run_case(size, work, options) for size in options.sizes]
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1

    print(json.dumps({"cases": cases}) if options.json else table(cases))
    return 0


def run_case(size: str, work: Path, options: Namespace) -> dict[str, Any]:
    steps = options.steps or DEFAULT_STEPS[size]
    if steps > untrained.MAX_STEPS:
        raise InputError(f"--steps is {steps}; give at most {untrained.MAX_STEPS}.")
    checkpoint, bundle = _seeded_bundle(size, work, options.photos)

    threads = options.threads or (CORES if size == "paper" else 1)
    torch.set_num_threads(threads)
    print(f"{size}: timing {steps} ticks", file=sys.stderr)
    ours = time_tactus(options.tactus, bundle, threads, steps)
    check_against_reference(checkpoint, bundle)
    eager = time_eager(checkpoint, steps)
    return {
        "size": size,
        "threads": threads,
        "steps": steps,
        "stages": {
            stage: {
                "tactus": ours[stage],
                "eager": eager[stage],
                "p50_ratio": eager[stage]["p50_ms"] / ours[stage]["p50_ms"],
            }
            for stage in STAGES
        },
    }


def time_tactus(binary: Path, bundle: Path, threads: int, steps: int) -> Timings:
    command = [
        binary,
        "bench",
        bundle,
        "--threads",
        threads,
        "--steps",
        steps,
        "--json",
    ]
    result = subprocess.run(
        list(map(str, command)), stdout=subprocess.PIPE, check=False
    )
    if result.returncode != 0:
        raise InputError(f"`tactus bench {bundle}` failed; see its message above.")
    timings: Timings = json.loads(result.stdout)["stages"]
    return timings


@torch.inference_mode()
def check_against_reference(checkpoint: Checkpoint, bundle: Path) -> None:
    """Shows that the peer computes what the bundle does, and warms it up."""
    reference = load_file(bundle / REFERENCE)
    interface = checkpoint.model.interface
    policy = EagerPolicy(checkpoint.model, checkpoint.sample.instruction)
    for step in range(int(reference["plan_step"][0]) + 1):
        images = [
            reference[f"image.{camera.name}"][step] for camera in interface.cameras
        ]
        z = policy.encode(torch.stack(images), reference["state"][step])
        m = policy.remember(z)

    difference = policy.plan(z, m, reference["noise"][0]) - reference["actions"][0]
    error = (difference / torch.tensor(interface.action.scale)).abs().max().item()
    if not error <= ACTION_TOLERANCE:
        raise InputError(
            f"PyTorch's actions are {error:.1e} from those of {bundle}. "
            "Give --work an empty folder, so that both are made anew."
        )


@torch.inference_mode()
def time_eager(checkpoint: Checkpoint, steps: int) -> Timings:
    model, sample = checkpoint.model, checkpoint.sample
    policy = EagerPolicy(model, sample.instruction)
    sources = [
        sample.sources[camera.name].numpy() for camera in model.interface.cameras
    ]
    chunk_shape = (model.config.horizon, len(model.interface.action.names))

    seconds: dict[str, list[float]] = defaultdict(list)
    for step in range(steps):
        started = perf_counter()
        images = policy.prepare([Image.fromarray(source) for source in sources])
        prepared = perf_counter()
        z = policy.encode(images, sample.state[0])
        encoded = perf_counter()
        m = policy.remember(z)
        remembered = perf_counter()

        seconds["prepare"].append(prepared - started)
        seconds["encode"].append(encoded - prepared)
        seconds["remember"].append(remembered - encoded)
        seconds["tick"].append(remembered - started)

        if step % model.config.execute == 0:
            started = perf_counter()
            policy.plan(z, m, torch.randn(chunk_shape))
            seconds["plan"].append(perf_counter() - started)

    return {
        stage: {
            name: 1e3 * float(np.percentile(times, share, method="inverted_cdf"))
            for name, share in PERCENTILES.items()
        }
        for stage, times in seconds.items()
    }


def table(cases: list[dict[str, Any]]) -> str:
    columns = "Tactus p50 | p99 | worst | Eager p50 | p99 | worst | Ratio"
    lines = [
        f"| Size | Threads | Ticks | Stage | {columns} |",
        "|---|--:|--:|---|--:|--:|--:|--:|--:|--:|--:|",
    ]
    for case in cases:
        for stage, result in case["stages"].items():
            cells = [case["size"], str(case["threads"]), str(case["steps"]), stage]
            for side in ("tactus", "eager"):
                cells += [_milliseconds(result[side][name]) for name in PERCENTILES]
            cells.append(f"{result['p50_ratio']:.1f}x")
            lines.append(f"| {' | '.join(cells)} |")
    lines += ["", "Times are in ms. The ratio is PyTorch eager's p50 over Tactus's."]
    return "\n".join(lines)


def _milliseconds(value: float) -> str:
    return f"{value:.2f}" if value < 10 else f"{value:.1f}"


def _seeded_bundle(size: str, work: Path, photos: Path) -> tuple[Checkpoint, Path]:
    """The seed fixes the weights, so a bundle left in `work` by an earlier run fits."""
    interface = untrained.franka(size)
    checkpoint = untrained.initialise(
        FAMILY.presets[size].config, interface, photos, REFERENCE_STEPS, seed=0
    )
    bundle = work / size
    if not (bundle / MANIFEST).exists():
        print(f"{size}: exporting", file=sys.stderr)
        FAMILY.export(checkpoint.model, checkpoint.sample, bundle, f"recat-{size}")
    return checkpoint, bundle


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="tests/bench", description=__doc__)
    parser.add_argument("--tactus", type=Path, required=True, help="the binary")
    parser.add_argument("--photos", type=Path, required=True, help="a folder of images")
    parser.add_argument(
        "--sizes", nargs="+", choices=DEFAULT_STEPS, default=["demo", "paper"]
    )
    parser.add_argument(
        "--threads",
        type=count,
        help="default: 1 for the small sizes, and one for each core for the paper size",
    )
    parser.add_argument("--steps", type=count, help=f"default: {DEFAULT_STEPS}")
    parser.add_argument("--work", type=Path, help="keep and reuse the bundles here")
    parser.add_argument("--json", action="store_true", help="report as JSON")
    return parser


if __name__ == "__main__":
    sys.exit(main())
