"""An `Interface` and an `Example`, from a recording or from plain arrays.

The interface has no normalisation, and absolute actions for the state's own joints.
"""

import os
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

import numpy as np

from tactus_policy.data.episodes import Unusable
from tactus_policy.errors import InputError
from tactus_policy.export.example import Array, Example, by_camera
from tactus_policy.export.limits import check_interface, require
from tactus_policy.interface import Camera, Channels, Interface

MAX_STEPS = 3500
# A reference is seldom longer, and frames are large.
RECORDED_STEPS = 256


def from_recording(
    path: str | os.PathLike[str], *, max_steps: int = MAX_STEPS
) -> tuple[Interface, Example]:
    """From one episode's .mcap file, or the first in a folder of them."""
    # Only this function needs MCAP's libraries.
    from tactus_policy.data.recordings import HOW_TO_RECORD, read_episode

    path = Path(path)
    file = min(path.glob("*.mcap"), default=path)
    require(file.is_file(), f"there is no recording at {path}. {HOW_TO_RECORD}")
    try:
        episode = read_episode(file)
        frames = np.stack(list(islice(episode.frames(), RECORDED_STEPS)))
    except Unusable as reason:
        raise InputError(
            f"{file} holds an episode that cannot be used ({reason}). Give one that "
            "is complete and successful."
        ) from reason

    rig = episode.rig
    state, action = (Channels.plain(j.names, j.units) for j in (rig.state, rig.action))
    images = {camera.name: frames[:, i] for i, camera in enumerate(rig.cameras)}
    return (
        Interface(rig.rate_hz, max_steps, rig.cameras, state, action),
        Example(images, episode.state[: len(frames)], episode.instruction),
    )


def from_arrays(
    *,
    rate_hz: float,
    joints: Mapping[str, str],
    images: Mapping[str, Array],
    state: Array,
    crop: tuple[int, int, int, int] | None = None,
    size: tuple[int, int] | None = None,
    instruction: str | None = None,
    max_steps: int = MAX_STEPS,
) -> tuple[Interface, Example]:
    """`joints` maps each name to its unit, "rad" or "m", in the order of `state`.

    `images` are by camera, uint8 RGB [steps, height, width, 3] as the camera gives them.
    The policy sees them cut to `crop` (x, y, width, height), then resized to `size`.
    """
    require(
        isinstance(joints, Mapping),
        f"joints is {type(joints).__name__}; give a dict from each name to its unit, "
        'such as {"elbow": "rad", "gripper": "m"}.',
    )
    images, cameras = by_camera(images), []
    for name, frames in images.items():
        require(
            frames.ndim == 4 and frames.shape[3] == 3,
            f"the images of `{name}` have the shape {list(frames.shape)}; give "
            "[steps, height, width, 3].",
        )
        source = frames.shape[2], frames.shape[1]
        region = crop or (0, 0, *source)
        cameras.append(Camera(name, source, region, size or region[2:]))

    channels = Channels.plain(tuple(joints), tuple(joints.values()))
    interface = Interface(rate_hz, max_steps, tuple(cameras), channels, channels)
    check_interface(interface)
    return interface, Example(images, state, instruction)
