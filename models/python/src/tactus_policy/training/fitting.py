"""What is taken from the data before the first step, one episode at a time."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor, nn

from tactus_policy.arguments import LONGEST_EPISODE
from tactus_policy.backbones import ConvBackbone
from tactus_policy.data.actions import Labels
from tactus_policy.data.dataset import Dataset
from tactus_policy.data.episodes import Joints
from tactus_policy.data.frames import FrameCache
from tactus_policy.interface import Channels, Interface, Observations

MEAN_PICTURE_EPISODES = 64
MEAN_PICTURE_FRAMES = 32


def fit_interface(
    dataset: Dataset, labels: Labels, scaling: str, max_steps: int | None
) -> Interface:
    """`max_steps` defaults to twice the longest episode."""
    rig, episodes = dataset.rig, dataset.episodes
    longest = max(len(episode.state) for episode in episodes)
    return Interface(
        rig.rate_hz,
        max_steps or min(2 * longest, LONGEST_EPISODE),
        rig.cameras,
        _fit(rig.state, (episode.state[:] for episode in episodes), "deviation"),
        _fit_actions(dataset, labels, scaling),
        labels.kind,
        () if labels.kind == "absolute" else labels.absolute,
    )


def fit_mean_pictures(model: nn.Module, frames: FrameCache) -> None:
    backbones = [m for m in model.modules() if isinstance(m, ConvBackbone)]
    if not backbones:
        return

    total = torch.zeros(frames.shape)
    chosen = _spread(len(frames.episodes), MEAN_PICTURE_EPISODES).tolist()
    for index in chosen:
        images = frames.request(index).result()
        total += images[_spread(len(images), MEAN_PICTURE_FRAMES)].float().mean(0)
    for backbone in backbones:
        backbone.mean_picture.copy_(total / len(chosen))


def reference_sample(
    frames: FrameCache, ticks: int, stride: int, reads_language: bool
) -> Observations:
    """The steps of memory in the first `ticks` of the first episode that long."""
    episodes = frames.episodes
    index = max(range(len(episodes)), key=lambda i: min(len(episodes[i].state), ticks))
    seen = slice(0, ticks, stride)
    return Observations(
        frames.request(index).result()[seen],
        episodes[index].state[seen],
        sources={},
        instruction=episodes[index].instruction if reads_language else None,
    )


def _fit_actions(dataset: Dataset, labels: Labels, scaling: str) -> Channels:
    if labels.kind == "absolute":
        # Later rows of a chunk repeat the first rows of others.
        labels = replace(labels, horizon=1)
    # The smallest scale is meant for positions and speeds; deltas are far smaller.
    factors = torch.ones(len(dataset.rig.action.names), dtype=torch.float64)
    if labels.kind == "delta":
        factors[labels.converted] = dataset.rig.rate_hz

    chunks = (
        labels.chunks(e, torch.arange(len(e.actions)) + e.first_action)
        for e in dataset.episodes
    )
    rows = (chunk.flatten(0, 1) * factors for chunk in chunks)
    fitted = _fit(dataset.rig.action, rows, scaling)
    offset, scale = factors.new_tensor([fitted.offset, fitted.scale]) / factors
    return replace(fitted, offset=tuple(offset.tolist()), scale=tuple(scale.tolist()))


def _fit(joints: Joints, parts: Iterable[Tensor], scaling: str) -> Channels:
    count = 0
    total, squares = torch.zeros(2, len(joints.names), dtype=torch.float64)
    low, high = total + torch.inf, total - torch.inf
    for rows in map(Tensor.double, parts):
        count += len(rows)
        total, squares = total + rows.sum(0), squares + rows.square().sum(0)
        low, high = low.minimum(rows.amin(0)), high.maximum(rows.amax(0))

    if scaling == "deviation":
        mean = total / count
        deviation = (squares / count - mean.square()).clamp(min=0).sqrt()
        low, high = mean - deviation, mean + deviation
    # Two rows are their mean plus and minus their deviation, so they become ±1.
    return Channels.fit(joints.names, joints.units, torch.stack([low, high]))


def _spread(count: int, most: int) -> Tensor:
    return torch.linspace(0, count - 1, min(count, most)).round().long()
