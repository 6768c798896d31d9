"""One episode of a batch, as an objective reads it."""

from dataclasses import dataclass

from torch import Tensor

from tactus_policy.data.spool import Rows


@dataclass(frozen=True, kw_only=True)
class TrainingExample:
    """In normalised units, on the model's device. A step of memory is `stride` ticks."""

    # u8 [steps, cameras, height, width, 3]. A long episode does not fit in memory, so
    # read a part at a time: `images[indices]` or `images[a:b]`.
    images: Rows
    state: Tensor  # [steps, joints]
    # i64 [drawn], ascending: the steps to learn at. The last one ends the example.
    drawn: Tensor
    chunks: Tensor  # [drawn, horizon, joints]
    # [drawn], with mean 1: each chunk's weight in the loss. All 1 unless streamed.
    weights: Tensor
    instruction: str | None
    scene: Tensor  # [drawn, values], perhaps none: for a training-only head
