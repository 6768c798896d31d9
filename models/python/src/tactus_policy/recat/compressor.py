"""The compressor: a few learned queries sum up each camera's patches."""

import torch
from torch import Tensor, nn

from tactus_policy.backbones import HOW_TO_RESIZE
from tactus_policy.errors import InputError
from tactus_policy.layers import HIDDEN_SCORE
from tactus_policy.recat.attention import split_heads
from tactus_policy.recat.config import Config


class Compressor(nn.Module):
    """Global queries see every patch; each windowed query sees one window."""

    mask: Tensor

    def __init__(
        self, config: Config, cameras: int, channels: int, grid: tuple[int, int]
    ) -> None:
        super().__init__()
        visible = visible_patches(config, grid)
        queries, patches = visible.shape
        self.heads = config.heads
        self.key_value = nn.Linear(channels, 2 * config.width, bias=False)
        self.out = nn.Linear(config.width, config.width, bias=False)
        self.queries = nn.Parameter(torch.randn(1, queries, config.width))
        self.slots = nn.Parameter(0.1 * torch.randn(cameras * queries, config.width))

        # Heads start out looking at different patches. Even attention would be a
        # mean, which forgets where things are.
        shape = (cameras, config.heads, queries, patches)
        self.place_bias = nn.Parameter(1.5 * torch.randn(shape))
        mask = torch.where(visible, 0.0, HIDDEN_SCORE)
        self.register_buffer("mask", mask, persistent=False)

    def ask(self, scale: Tensor | float = 1.0, shift: Tensor | float = 0.0) -> Tensor:
        """The queries as `forward` takes them, after FiLM terms [batch, 1, width]."""
        queries = split_heads(self.queries * scale + shift, self.heads)
        scaled: Tensor = queries * queries.shape[-1] ** -0.5
        return scaled

    def forward(self, patches: Tensor, queries: Tensor) -> Tensor:
        """[frames * cameras, patches, channels] to [frames, tokens, width].

        `queries` has one row for each frame, or one for all.
        """
        keys, values = split_heads(self.key_value(patches), 2 * self.heads).chunk(2, 1)
        if len(queries) > 1:
            queries = queries.repeat_interleave(len(self.place_bias), 0)

        scores = (queries @ keys.mT).view(-1, *self.place_bias.shape)
        weights = (scores + (self.place_bias + self.mask)).softmax(-1).flatten(0, 1)
        tokens: Tensor = self.out((weights @ values).transpose(1, 2).flatten(2))
        return tokens.view(-1, *self.slots.shape) + self.slots


def visible_patches(config: Config, grid: tuple[int, int]) -> Tensor:
    """Which patches each query sees, as bool [queries, patches], global ones first."""
    (columns, rows), (across, down) = grid, config.windows
    if columns < across or rows < down:
        raise InputError(
            f"the images give {columns}x{rows} patches, too few for {across}x{down} "
            f"windows. Give --set fewer windows, or enlarge the images {HOW_TO_RESIZE}."
        )

    column = torch.arange(columns) * across // columns
    row = torch.arange(rows) * down // rows
    window = (row[:, None] * across + column).flatten()
    windowed = window == torch.arange(across * down)[:, None]
    everything = torch.ones(config.global_queries, len(window), dtype=torch.bool)
    return torch.cat([everything, windowed])
