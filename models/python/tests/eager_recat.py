"""ReCAT one tick at a time in plain PyTorch."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from tactus_policy.pretrained import merged
from tactus_policy.recat.model import ReCAT


class EagerPolicy:
    """One episode. Use it under `torch.inference_mode`."""

    def __init__(self, model: ReCAT, instruction: str | None = None) -> None:
        self.model = model = merged(model)
        self.prompt = model.prompt([instruction])
        self.schedule = model.schedule()
        self.state = list(model.memory.initial_state().values())
        self.caches = {
            index: initial.new_zeros(model.interface.max_steps, initial.shape[1])
            for index, initial in enumerate(self.state)
            if len(initial) == 0
        }

    def prepare(self, frames: Sequence[Image.Image]) -> Tensor:
        pairs = zip(self.model.interface.cameras, frames, strict=True)
        images = [np.asarray(camera.prepare(frame)) for camera, frame in pairs]
        return torch.from_numpy(np.stack(images)).to(self.state[0].device)

    def encode(self, images: Tensor, joints: Tensor) -> Tensor:
        state = self.model.interface.state.normalise(joints)
        return self.model.encode(images[None], state[None], self.prompt)

    def remember(self, z: Tensor) -> Tensor:
        m, *updates = self.model.memory.step(z, self.state)
        for index, cache in self.caches.items():
            rows = len(self.state[index])
            cache[rows : rows + 1] = updates[index]
            updates[index] = cache[: rows + 1]
        self.state = updates
        return m

    def plan(self, z: Tensor, m: Tensor, noise: Tensor) -> Tensor:
        """Turns noise [horizon, actions] into a chunk in joint units."""
        chunk = self.model.plan(z, m, noise[None], self.schedule)
        return self.model.interface.action.restore(chunk[0])
