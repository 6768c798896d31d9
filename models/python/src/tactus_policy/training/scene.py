"""Targets for a training-only head that reads the scene and its progress from the memory."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tactus_policy.data.dataset import Entry


def scene_targets(episodes: list[Entry]) -> Tensor:
    """Standardised [episodes, values] from the `scene` events; perhaps no values.

    Integers are categories and become one-hot; floats are kept. A field counts if it
    is numeric, has one shape in all episodes, and varies.
    """
    columns = [torch.empty(len(episodes), 0)]
    for field in episodes[0].scene:
        try:
            values = torch.tensor([episode.scene[field] for episode in episodes])
        except (KeyError, TypeError, ValueError, RuntimeError):
            continue
        if not values.is_floating_point():
            values = F.one_hot(values.unique(return_inverse=True)[1])
        columns.append(values.reshape(len(episodes), -1).float())

    table = torch.cat(columns, 1)
    table = table[:, (table != table[0]).any(0)]
    if table.numel() == 0:
        return table
    return (table - table.mean(0)) / table.std(0)


def progress_width(episodes: list[Entry]) -> int:
    """The values in the `progress` events, if all episodes have equally many."""
    widths = {e.progress.shape[0] if e.progress else 0 for e in episodes}
    return widths.pop() if len(widths) == 1 else 0
