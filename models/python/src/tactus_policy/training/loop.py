"""The training loop."""

import math
import sys
from collections import deque
from statistics import fmean

import torch
from tqdm import tqdm

from tactus_policy.errors import InputError
from tactus_policy.interface import Channels, Interface
from tactus_policy.backbones import ConvBackbone
from tactus_policy.recat.config import Config
from tactus_policy.recat.model import ReCAT
from tactus_policy.recordings import Episode
from tactus_policy.training.batches import batches
from tactus_policy.training.objective import Objective
from tactus_policy.training.optimiser import Optimiser
from tactus_policy.training.recipe import Recipe
from tactus_policy.training.scene import scene_targets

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
    summary: dict[str, float] = {}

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
            summary = {name: fmean(row[name] for row in recent) for name in losses}
            report = ", ".join(f"{k} loss {v:.4f}" for k, v in summary.items())
            tqdm.write(f"step {step} of {recipe.steps}: {report}", sys.stderr)
    return model, summary
