"""The observations that a bundle's reference episode is computed from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from tactus_policy.errors import InputError
from tactus_policy.export.limits import listed, require
from tactus_policy.interface import Camera, Interface, Observations

Array = Tensor | np.ndarray[Any, Any]


@dataclass(frozen=True)
class Example:
    """Observations from the start of an episode, one for each step of memory."""

    # By camera: uint8 RGB [steps, height, width, 3], prepared or as the camera gave them.
    images: Mapping[str, Array]
    state: Array  # [steps, joints], in joint units
    instruction: str | None = None


@dataclass(frozen=True)
class Frames:
    """An example that fits its interface, prepared, and as long as the reference."""

    images: dict[str, Tensor]
    state: Tensor
    sources: dict[str, Tensor]
    instruction: str | None

    @classmethod
    def take(
        cls, example: Example | Observations, interface: Interface, steps: int
    ) -> Self:
        """Repeats an example that has fewer than `steps`."""
        require(
            isinstance(example, Example | Observations),
            f"example is {type(example).__name__}; give Example(images, state).",
        )
        names = [camera.name for camera in interface.cameras]
        sources = {}
        if isinstance(example, Observations):
            require(
                example.images.ndim == 5 and example.images.shape[1] == len(names),
                f"the example's images have the shape {list(example.images.shape)}; "
                f"give [steps, {len(names)} cameras, height, width, 3].",
            )
            sources = dict(example.sources)
            views = dict(zip(names, example.images.unbind(1), strict=True))
            example = Example(views, example.state, example.instruction)

        state = _state(example.state, len(interface.state.names))
        given = by_camera(example.images)
        require(
            set(given) == set(names),
            f"the example has images of {listed(given)}, but the interface "
            f"has the cameras {listed(names)}.",
        )

        rows, images = torch.arange(steps) % len(state), {}
        for camera in interface.cameras:
            frames = _images(given[camera.name], camera, len(state))[rows]
            if (frames.shape[2], frames.shape[1]) != tuple(camera.size):
                sources[camera.name] = frames[0]
                frames = torch.stack([_prepare(frame, camera) for frame in frames])
            images[camera.name] = frames
        return cls(images, state[rows], sources, example.instruction)


def by_camera(images: Mapping[str, Array]) -> dict[str, Tensor]:
    require(
        isinstance(images, Mapping),
        f"images is {type(images).__name__}; give a dict by camera, such as "
        '{"side": frames}.',
    )
    return {
        name: _as_tensor(f"the images of `{name}`", frames)
        for name, frames in images.items()
    }


def _as_tensor(what: str, array: Array) -> Tensor:
    if isinstance(array, Tensor):
        return array.detach().cpu()
    try:
        # Such as a list, or `frames[..., ::-1]`, whose strides PyTorch cannot hold.
        return torch.from_numpy(np.require(array, requirements=["C", "W"]))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"cannot read {what} as an array of numbers ({error}). Give an array or "
            "a tensor whose first axis is the steps."
        ) from error


def _state(array: Array, joints: int) -> Tensor:
    state = _as_tensor("the state", array).float()
    require(
        state.ndim == 2 and len(state) and state.shape[1] == joints,
        f"the example's state has the shape {list(state.shape)}; give "
        f"[steps, {joints}], with at least one step.",
    )
    require(
        state.isfinite().all(),
        "the example's state holds NaN or infinity. Give another example.",
    )
    return state


def _images(frames: Tensor, camera: Camera, steps: int) -> Tensor:
    sizes = dict.fromkeys((camera.size, camera.source))
    shapes = [[steps, height, width, 3] for width, height in sizes]
    require(
        frames.dtype == torch.uint8 and list(frames.shape) in shapes,
        f"the example's images of `{camera.name}` are {frames.dtype} "
        f"{list(frames.shape)}; give uint8 {' or '.join(map(str, shapes))}: steps, "
        "height, width and RGB from 0 to 255.",
    )
    return frames


def _prepare(frame: Tensor, camera: Camera) -> Tensor:
    return torch.from_numpy(np.array(camera.prepare(Image.fromarray(frame.numpy()))))
