"""Seeded, untrained models for a Franka, to test parity and measure speed."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from tactus_policy import families
from tactus_policy.checkpoint import Checkpoint
from tactus_policy.errors import InputError
from tactus_policy.interface import Camera, Channels, Interface, Observations

JOINTS = (*(f"joint{number}" for number in range(1, 8)), "gripper")
UNITS = ("rad",) * 7 + ("m",)
HOME = (0.0, -0.3, 0.0, -2.2, 0.0, 1.9, 0.785, 0.06)
STATE_SCALE = (0.5,) * 7 + (0.04,)
# The actions mean nothing, so they stay within a few hundredths of a radian of home.
ACTION_SCALE = (0.015,) * 7 + (0.002,)
RATE_HZ = 15.0
MAX_STEPS = 3500
INSTRUCTION = "put the block on the tray"
# Over a chunk of this many actions, deltas add up to about one ACTION_SCALE at most.
CHUNK = 16

# Source, crop and size of both cameras, by preset.
FRAMING = {
    "tiny": ((256, 192), (21, 10, 203, 150), (32, 24)),
    "demo": ((256, 192), (0, 0, 256, 192), (64, 48)),
    "paper": ((640, 480), (80, 0, 480, 480), (224, 224)),
}
PHOTO_SUFFIXES = {".jpeg", ".jpg", ".png"}


def franka(
    preset: str, size: tuple[int, int] | None = None, actions: str = "absolute"
) -> Interface:
    """Presets that `FRAMING` lacks are framed as the paper's, at `size`."""
    source, crop, usual = FRAMING.get(preset, FRAMING["paper"])
    cameras = [Camera(name, source, crop, size or usual) for name in ("side", "wrist")]
    interface = Interface(
        RATE_HZ,
        MAX_STEPS,
        tuple(cameras),
        Channels(JOINTS, UNITS, HOME, STATE_SCALE),
        Channels(JOINTS, UNITS, HOME, ACTION_SCALE),
    )
    if actions == "absolute":
        return interface

    factor = {"relative": 1, "delta": 1 / CHUNK, "velocity": RATE_HZ / CHUNK}[actions]
    offset = (0.0,) * 7 + HOME[7:]
    scale = (ACTION_SCALE[0] * factor,) * 7 + ACTION_SCALE[7:]
    action = Channels(JOINTS, UNITS, offset, scale)
    return replace(interface, action=action, action_kind=actions, absolute=JOINTS[7:])


def initialise(
    config: Any,
    interface: Interface,
    photos: Path,
    steps: int,
    seed: int,
    policy: str = "recat",
    instruction: str | None = None,
) -> Checkpoint:
    """A seeded model, and `steps` observations made from a folder of photographs."""
    family = families.find(policy)
    sample = _observe(interface, photos, steps, seed)

    torch.manual_seed(seed)
    model = family.build(config, interface, [instruction or INSTRUCTION])
    model.eval().requires_grad_(False)
    family.seed(model)
    if family.reads_language(config):
        sample = replace(sample, instruction=instruction or INSTRUCTION)
    return Checkpoint(model, sample, policy)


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
