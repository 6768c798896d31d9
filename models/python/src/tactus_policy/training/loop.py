"""Fits a ReCAT model to episodes by flow matching."""

import math
import sys
from collections import deque
from statistics import fmean

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

from tactus_policy.errors import InputError
from tactus_policy.interface import Channels, Interface
from tactus_policy.recat.backbones import ConvBackbone
from tactus_policy.recat.config import Config
from tactus_policy.recat.model import ReCAT
from tactus_policy.recordings import Episode
from tactus_policy.training.batches import Example, batches
from tactus_policy.training.optimiser import Optimiser
from tactus_policy.training.recipe import Recipe
from tactus_policy.training.scene import scene_targets

# In normalised units. Larger errors count linearly, so that what cannot be foreseen
# does not drown the last centimetre.
HUBER_WIDTH = 0.05
# The weight of a chunk's last action against its first; late ones are rarely executed.
LAST_ACTION_WEIGHT = 0.25
REPORT_STEPS = 100


def fit_interface(episodes: list[Episode], max_steps: int | None) -> Interface:
    """`max_steps` defaults to twice the longest episode."""
    rig = episodes[0].rig
    state = torch.cat([episode.state for episode in episodes])
    actions = torch.cat([episode.actions for episode in episodes])
    return Interface(
        rig.rate_hz,
        max_steps or 2 * max(len(episode.state) for episode in episodes),
        rig.cameras,
        Channels.fit(rig.names, rig.units, state),
        Channels.fit(rig.names, rig.units, actions),
    )


class Objective(nn.Module):
    """The model, its training-only head, and their losses."""

    def __init__(self, model: ReCAT, scenes: Tensor | None) -> None:
        super().__init__()
        self.model = model
        self.scenes = scenes
        if scenes is not None:
            self.scene_head = nn.Linear(model.config.width, scenes.shape[1])

    def forward(self, batch: list[Example]) -> dict[str, Tensor]:
        z, m = self._features(batch)
        losses = {"action": self._flow_loss(z, m, torch.cat([e.chunks for e in batch]))}
        if self.scenes is not None:
            rows = [
                example.index for example in batch for _ in range(len(example.ticks))
            ]
            losses["scene"] = F.mse_loss(self.scene_head(m), self.scenes[rows])
        return losses

    def _features(self, batch: list[Example]) -> tuple[Tensor, Tensor]:
        """z and m at the drawn ticks.

        The memory scans every tick, but only the drawn frames pass gradients to the
        frame encoder: their neighbours would teach it much the same at many times
        the cost.
        """
        z = self.model.encode(
            torch.cat([example.images[example.ticks] for example in batch]),
            torch.cat([example.state[example.ticks] for example in batch]),
        )
        rest = []
        for example in batch:
            others = torch.ones(int(example.ticks.max()) + 1, dtype=torch.bool)
            others[example.ticks] = False
            ticks = others.nonzero()[:, 0]
            frames = torch.zeros(len(others), z.shape[1])
            if len(ticks):
                frames[ticks] = self.model.encode_episode(
                    example.images.index_select(0, ticks), example.state[ticks]
                )
            rest.append(frames)

        rows = torch.cat([torch.full_like(e.ticks, i) for i, e in enumerate(batch)])
        drawn = rows, torch.cat([example.ticks for example in batch])
        frames = pad_sequence(rest, batch_first=True).index_put(drawn, z)
        return z, self.model.memory(frames)[drawn]

    def _flow_loss(self, z: Tensor, m: Tensor, chunks: Tensor) -> Tensor:
        # Squaring favours high noise, where the chunk itself gives nothing away and
        # the decoder must read z and m.
        time = torch.rand(len(chunks)) ** 2
        noisy = torch.lerp(torch.randn_like(chunks), chunks, time[:, None, None])
        decoder = self.model.decoder
        estimate = decoder(noisy, decoder.condition(z, m), decoder.modulate(time))

        errors = F.smooth_l1_loss(estimate, chunks, reduction="none", beta=HUBER_WIDTH)
        weights = torch.linspace(1, LAST_ACTION_WEIGHT, chunks.shape[1])
        return (errors.mean((0, 2)) * weights).sum() / weights.sum()


def train(
    config: Config, interface: Interface, episodes: list[Episode], recipe: Recipe
) -> tuple[ReCAT, dict[str, float]]:
    """Returns the model and its mean losses over the last steps."""
    torch.manual_seed(recipe.seed)
    # The model has no dropout, and a frozen backbone's must stay off.
    model = ReCAT(config, interface).eval()
    if isinstance(model.backbone, ConvBackbone):
        means = [episode.images[::8].float().mean(0) for episode in episodes]
        model.backbone.mean_picture.copy_(torch.stack(means).mean(0))

    objective = Objective(
        model, scene_targets(episodes) if recipe.scene_weight else None
    )
    optimiser = Optimiser(objective, recipe)
    source = batches(episodes, interface, config.horizon, recipe)
    recent: deque[dict[str, float]] = deque(maxlen=REPORT_STEPS)
    means_so_far: dict[str, float] = {}

    progress = tqdm(range(1, recipe.steps + 1), "training", unit="step", disable=None)
    for step in progress:
        losses = objective(next(source))
        total = losses["action"] + recipe.scene_weight * losses.get("scene", 0.0)
        if not math.isfinite(total.item()):
            raise InputError(
                f"the loss is not finite at step {step}. "
                f"Lower --learning-rate from {recipe.learning_rate}."
            )
        optimiser.descend(total, step)

        recent.append({name: loss.item() for name, loss in losses.items()})
        if step % REPORT_STEPS == 0 or step == recipe.steps:
            means_so_far = {name: fmean(row[name] for row in recent) for name in losses}
            report = ", ".join(f"{k} loss {v:.4f}" for k, v in means_so_far.items())
            tqdm.write(f"step {step} of {recipe.steps}: {report}", sys.stderr)
    return model, means_so_far
