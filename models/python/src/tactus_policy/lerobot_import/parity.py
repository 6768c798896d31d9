"""The reference episode of an import, and its check against LeRobot's `select_action`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from lerobot.policies import prepare_observation_for_inference
from safetensors.torch import load_file
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tactus_policy.bundle import REFERENCE
from tactus_policy.data.layout import Conversion
from tactus_policy.data.lerobot_info import STATE
from tactus_policy.errors import InputError
from tactus_policy.export import Example
from tactus_policy.export.reference import ACTION_TOLERANCE
from tactus_policy.interface import Camera
from tactus_policy.lerobot_import.trained import Trained

# LeRobot and the reference each round an action to float32, LeRobot more than once.
ROUNDING = 4 * torch.finfo(torch.float32).eps


@dataclass
class Parity:
    trained: Trained
    cameras: Mapping[str, Camera]  # by the policy's key
    state: Conversion
    action: Conversion
    execute: int
    error: float = torch.nan  # after `check`, in normalised units

    @property
    def plans(self) -> list[int]:
        """The first plan, and one after the observation window has moved on."""
        return [0, self._gap]

    @property
    def _gap(self) -> int:
        return min(int(self.trained.config.n_obs_steps), self.execute)

    def example(self) -> Example:
        """Seeded pictures with coarse and fine detail, and states in the trained range."""
        steps, random = self._gap + 1, torch.Generator().manual_seed(0)
        images = {}
        for camera in self.cameras.values():
            shape = camera.source[::-1]
            coarse = torch.rand(steps, 3, 6, 8, generator=random)
            fine = torch.rand(steps, 3, *shape, generator=random)
            pixels = 224 * F.interpolate(coarse, shape, mode="bilinear") + 31 * fine
            images[camera.name] = pixels.byte().permute(0, 2, 3, 1).contiguous()

        scaling = self.trained.input_scaling(STATE)
        spread = 2 * torch.rand(steps, len(scaling.centre), generator=random) - 1
        state = scaling.held(scaling.centre + scaling.spread * spread)
        return Example(images, self.state.to_rig(state))

    def check(self, bundle: Path) -> None:
        """Plays the reference's plans to LeRobot as consecutive chunks of an episode."""
        reference = load_file(bundle / REFERENCE)
        signs = self.action.gain.sign().float()
        noise = reference.get("noise", torch.empty(0, 0, 0, len(signs)))

        # Between two plans LeRobot must see `execute` ticks, of which only the last
        # few count. The reference holds no more than those.
        steps = [0] * (1 + self.execute - self._gap) + list(range(1, self._gap + 1))
        steps += [self._gap] * (self.execute - 1)
        self.trained.policy.reset()
        with _Noise(noise.flatten(0, 1) * signs):
            theirs = torch.cat([self._select(reference, step) for step in steps])

        ours = reference["actions"][:, : self.execute].flatten(0, 1)
        scaling, gain = self.trained.action_scaling(), self.action.gain.abs()
        largest = (
            (ours.abs() / gain).maximum(theirs.abs()).maximum(scaling.centre.abs())
        )
        unit = scaling.spread.maximum(ROUNDING * largest / ACTION_TOLERANCE)
        errors = ((self.action.from_rig(ours) - theirs).abs() / unit).amax(0)

        self.error = float(errors.max())
        if not self.error <= ACTION_TOLERANCE:
            raise InputError(
                f"the bundle's actions for {self.action.joints.names[errors.argmax()]} "
                f"would be {self.error:.2g} from LeRobot's select_action, and "
                f"{ACTION_TOLERANCE:g} is allowed. The policy uses a setting that "
                "the import does not follow; export it as docs/own-policy.md shows."
            )

    def _select(self, reference: Mapping[str, Tensor], step: int) -> Tensor:
        trained = self.trained
        state = self.state.from_rig(reference["state"][step])
        frame = {
            key: reference[f"image.{c.name}"][step] for key, c in self.cameras.items()
        }
        frame[STATE] = trained.input_scaling(STATE).held(state)

        arrays = {key: value.numpy() for key, value in frame.items()}
        batch = prepare_observation_for_inference(arrays, torch.device("cpu"))
        batch = trained.before({trained.dataset_key(k): v for k, v in batch.items()})
        # Rounded only now, or a joint that hardly moved would magnify the rounding.
        batch[STATE] = batch[STATE].float()
        action: Tensor = trained.after(trained.policy.select_action(batch))
        return action


class _Noise(TorchFunctionMode):
    """Answers `torch.randn` with given draws. `select_action` takes only the first."""

    def __init__(self, draws: Iterable[Tensor]) -> None:
        super().__init__()
        self._draws = iter(draws)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func is torch.randn:
            return next(self._draws)[None]
        return func(*args, **(kwargs or {}))
