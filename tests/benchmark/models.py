"""Builds a case's PyTorch model, to export it or to hand its functions to a peer."""

import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image, ImageOps

from tactus_policy import cli, families, settings, untrained
from tactus_policy.export import Example, write
from tactus_policy.interface import Camera

VGA = (640, 480)
# ReCAT's reference may be short; MemoAct's must reach its merges, and is then repeated.
REFERENCE_STEPS = 6


def export(case, work, destination):
    """As `tactus-policy export` or `import` would."""
    if case.policy == "act":
        return _import_act(work, destination)

    family = families.find(case.policy)
    config = settings.change(family.presets[case.preset].config, case.settings)
    seeded = untrained.initialise(
        config, _interface(case), work / "photos", REFERENCE_STEPS, 0, case.policy
    )
    family.export(seeded.model, seeded.sample, destination, case.name)


def functions(case, work):
    """What the exporter is given, by role. Peers thus share the model's own shortcuts."""
    found = {}

    def capture(policy, folder):
        found.update(policy.functions)
        raise InterruptedError

    with mock.patch.object(write, "_export", capture), suppress(InterruptedError):
        export(case, work, work / case.name / "unused")
    return found


def _interface(case):
    interface = untrained.franka(case.preset, case.image_size)
    first = interface.cameras[0]
    if case.source_size:
        first = replace(first, source=case.source_size, crop=(0, 0, *case.source_size))
    names = ("side", "wrist", "top")[: case.cameras]
    return replace(interface, cameras=tuple(replace(first, name=n) for n in names))


def _import_act(work, destination):
    """LeRobot's default size, saved by LeRobot. This runs in LeRobot's environment."""
    sys.path.append(str(Path(__file__).parents[1] / "peers/lerobot"))
    from policies import save_policy

    checkpoint, names = work / "act/checkpoint", ("side", "wrist")
    if not checkpoint.exists():
        joints = {"mean": list(untrained.HOME), "std": list(untrained.STATE_SCALE)}
        pixels = {"mean": [[[0.45]]] * 3, "std": [[[0.225]]] * 3}
        views = [f"observation.images.{name}" for name in names]
        inputs = {view: ["VISUAL", [3, *VGA[::-1]]] for view in views}
        inputs["observation.state"] = ["STATE", [8]]
        stats = {"observation.state": joints, "action": joints}
        save_policy(
            checkpoint, "act", inputs, 8, stats | dict.fromkeys(views, pixels), {}
        )

    words = ["import", checkpoint, "--out", destination, "--rate", 30]
    words += ["--joints", ",".join(untrained.JOINTS), "--units", "rad,gripper=m"]
    words += ["--actions", "absolute", *(f"--camera={n}:640x480" for n in names)]
    options = cli._parser().parse_args(list(map(str, words)))
    from tactus_policy.lerobot_import.command import run

    run(options)


def photographed(interface, photos, episode, ticks, instruction, stride):
    """An episode in which the cameras pan over a new photograph at every look."""
    paths = sorted(photos.iterdir())
    random = np.random.default_rng(episode)
    # Even and odd episodes share no photograph, so one can test what the other calibrated.
    paths = paths[episode % 2 :: 2]

    def view(camera: Camera):
        with Image.open(paths[random.integers(len(paths))]) as photo:
            framed = ImageOps.fit(
                photo.convert("RGB"),
                camera.source,
                bleed=random.uniform(0, 0.2),
                centering=tuple(random.uniform(0, 1, 2)),
            )
        return np.asarray(camera.prepare(framed))

    looks = -(-ticks // stride)
    images = {
        camera.name: np.stack([view(camera) for _ in range(looks)]).repeat(stride, 0)[
            :ticks
        ]
        for camera in interface.cameras
    }
    walk = random.normal(0, 0.1, (ticks, len(interface.state.names))).cumsum(0)
    return Example(images, interface.state.restore(torch.tensor(walk)), instruction)
