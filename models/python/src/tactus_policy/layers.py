"""What the networks of every family are built from."""

from torch import nn

# Added to a score, it makes the weight exactly zero. It is finite, so that attention
# over nothing but hidden tokens is a number too.
HIDDEN_SCORE = -1e4


def feed_forward(width: int, hidden: int, output: int | None = None) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(width, hidden), nn.SiLU(), nn.Linear(hidden, output or width)
    )
