"""Runs LIBERO episodes through `tactus serve`, and replays them."""

import json
import os
import subprocess
import sys
import tempfile
from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path

import skimage.data

from tactus_policy import families, untrained
from tactus_policy.interface import Camera, Channels, Interface

sys.path.append(str(Path(__file__).parents[1] / "python"))
import episode_files
from conftest import REPOSITORY, Lab
from serving import serving

STATE = ("x", "y", "z", "rx", "ry", "rz", "left_finger", "right_finger")
ACTIONS = ("dx", "dy", "dz", "drx", "dry", "drz", "gripper")


def write_bundle(folder):
    """ReCAT at demo size with seeded weights, and a pretrained T5."""
    family = families.find("recat")
    config = replace(family.presets["demo"].config, text_encoder="google-t5/t5-small")
    interface = Interface(
        rate_hz=20.0,
        max_steps=520,
        cameras=tuple(
            Camera(name, (256, 256), (0, 0, 256, 256), (64, 64))
            for name in ("agentview", "wrist")
        ),
        state=Channels.plain(STATE, ("1",) * 8),
        action=Channels(ACTIONS, ("1",) * 7, (0.0,) * 7, (0.3,) * 7),
        action_kind="delta",
        absolute=("gripper",),
    )
    seeded = untrained.initialise(
        config, interface, Path(skimage.data.__path__[0]), 8, 0
    )
    family.export(seeded.model, seeded.sample, folder, "recat-libero")


def evaluate(options, lab, url):
    benchmark = {
        "benchmark": "vla_eval.benchmarks.libero.benchmark:LIBEROBenchmark",
        "params": {"suite": options.suite},
        "max_tasks": options.tasks,
        "episodes_per_task": 1,
    }
    config = {
        "server": {"url": url},
        "output_dir": "results",
        "benchmarks": [benchmark],
    }
    (lab.folder / "libero.yaml").write_text(json.dumps(config))

    environment = {k: v for k, v in os.environ.items() if "proxy" not in k.lower()}
    environment |= {
        "MUJOCO_GL": "egl",
        "EGL_PLATFORM": "surfaceless",
        "LIBERO_CONFIG_PATH": str(options.work / "config"),
    }
    harness = options.work / "conda/bin/vla-eval"
    subprocess.run(
        [harness, "run", "--config", "libero.yaml", "--no-docker"],
        cwd=lab.folder,
        env=environment,
        stdout=sys.stderr,
        check=True,
    )


def main():
    parser = ArgumentParser(prog="tests/libero/run", description=__doc__)
    parser.set_defaults(work=REPOSITORY / "target/libero")
    parser.add_argument("--suite", default="libero_spatial")
    parser.add_argument("--tasks", type=int, default=2, help="one episode of each")
    options = parser.parse_args()

    if not (bundle := options.work / "bundle").exists():
        write_bundle(bundle)
    lab = Lab(Path(tempfile.mkdtemp(prefix="run-", dir=options.work)))
    with serving(lab, bundle) as server:
        evaluate(options, lab, server.url)
        results = server.results()

    assert len(results) == options.tasks, server.log
    for outcome in results:
        assert outcome["success"] is not None and not outcome["fault"], server.log
        lab.assert_replays(outcome)
        states = episode_files.read(outcome["recording"])["/joint_states"]
        first, last = (states[tick].position[:3] for tick in (0, outcome["ticks"] - 1))
        moved = sum((a - b) ** 2 for a, b in zip(first, last, strict=True)) ** 0.5
        assert moved > 0.01, "the actions do not reach the robot"
        print(
            f"{outcome['recording']}: {outcome['ticks']} steps, success "
            f"{outcome['success']}, the hand ended {moved:.2f} m from its start; it replays"
        )


if __name__ == "__main__":
    main()
