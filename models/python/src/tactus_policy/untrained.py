"""Seeded, untrained models for a Franka, to test parity and measure speed."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

from tactus_policy.checkpoint import Checkpoint
from tactus_policy.errors import InputError
from tactus_policy.interface import Camera, Channels, Interface, Observations
from tactus_policy.recat.config import Config
from tactus_policy.recat.model import ReCAT

JOINTS = (*(f"joint{number}" for number in range(1, 8)), "gripper")
UNITS = ("rad",) * 7 + ("m",)
HOME = (0.0, -0.3, 0.0, -2.2, 0.0, 1.9, 0.785, 0.06)
STATE_SCALE = (0.5,) * 7 + (0.04,)
# The actions mean nothing, so they stay within a few hundredths of a radian of home.
ACTION_SCALE = (0.015,) * 7 + (0.002,)
RATE_HZ = 15.0
MAX_STEPS = 3500

# Source, crop and size of both cameras, by preset.
FRAMING = {
    "tiny": ((256, 192), (21, 10, 203, 150), (32, 24)),
    "demo": ((256, 192), (0, 0, 256, 192), (64, 48)),
    "paper": ((640, 480), (80, 0, 480, 480), (224, 224)),
}
PHOTO_SUFFIXES = {".jpeg", ".jpg", ".png"}


def franka(preset: str) -> Interface:
    return Interface(
        RATE_HZ,
        MAX_STEPS,
        tuple(Camera(name, *FRAMING[preset]) for name in ("side", "wrist")),
        Channels(JOINTS, UNITS, HOME, STATE_SCALE),
        Channels(JOINTS, UNITS, HOME, ACTION_SCALE),
    )


def initialise(
    config: Config, interface: Interface, photos: Path, steps: int, seed: int
) -> Checkpoint:
    """A seeded model, and `steps` observations made from a folder of photographs."""
    sample = _observe(interface, photos, steps, seed)

    torch.manual_seed(seed)
    model = ReCAT(config, interface).eval().requires_grad_(False)
    # At zero, adaLN would shut the decoder's blocks off and hide any fault in them.
    model.decoder.ada_ln.weight.normal_(std=config.time_width**-0.5)
    model.decoder.ada_ln.bias.normal_(std=0.3)
    model.decoder.head.weight.normal_(std=0.4 * config.width**-0.5)
    return Checkpoint(model, sample)


def _observe(interface: Interface, folder: Path, steps: int, seed: int) -> Observations:
    paths = sorted(p for p in folder.glob("*") if p.suffix.lower() in PHOTO_SUFFIXES)
    if not paths:
        raise InputError(
            f"{folder} holds no photographs. Give --photos a folder of PNG or JPEG files."
        )

    # The cameras show the photographs in turn, each starting one further on.
    views, sources = [], {}
    for index, camera in enumerate(interface.cameras):
        shown = [paths[(index + step) % len(paths)] for step in range(steps)]
        frames = {path: _frame(path, camera) for path in dict.fromkeys(shown)}
        prepared = {path: camera.prepare(frame) for path, frame in frames.items()}
        views.append(np.stack([np.asarray(prepared[path]) for path in shown]))
        sources[camera.name] = torch.from_numpy(np.array(frames[shown[0]]))

    generator = torch.Generator().manual_seed(seed)
    state = torch.randn(steps, len(interface.state.names), generator=generator)
    images = torch.from_numpy(np.stack(views, 1))
    return Observations(images, interface.state.restore(0.5 * state), sources)


def _frame(path: Path, camera: Camera) -> Image.Image:
    """The photograph as the camera would deliver it."""
    try:
        with Image.open(path) as photo:
            return ImageOps.fit(photo.convert("RGB"), camera.source)
    except OSError as error:
        raise InputError(
            f"cannot read {path} as a picture ({error}). Move it out of the folder."
        ) from error
