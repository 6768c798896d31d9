"""The Muon optimiser: momentum whose singular values are evened out before each step.

PyTorch's own works in bf16 on one matrix at a time, which is slow on most CPUs. This
one works in f32 on all matrices of a shape at once.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.9
# An odd polynomial that drives singular values in (0, 1] towards 1.
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5
# The usual size of an AdamW update, so that both optimisers can share a rate.
UPDATE_RMS = 0.2


class Muon:
    def __init__(self, weights: Iterable[Tensor]) -> None:
        by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for weight in weights:
            by_shape[weight.shape].append(weight)
        self.groups = list(by_shape.values())
        self.momenta = [
            g[0].new_zeros(len(g), *g[0].shape).flatten(2) for g in self.groups
        ]

    @torch.no_grad()
    def step(self, rate: float, weight_decay: float) -> None:
        for weights, momentum in zip(self.groups, self.momenta, strict=True):
            gradients = torch.stack([_gradient(w) for w in weights]).flatten(2)
            momentum.lerp_(gradients, 1 - MOMENTUM)
            updates = orthogonalise(gradients.lerp_(momentum, MOMENTUM))

            size = rate * UPDATE_RMS * max(updates.shape[1:]) ** 0.5
            for weight, update in zip(weights, updates, strict=True):
                weight.mul_(1 - rate * weight_decay)
                weight.sub_(update.reshape(weight.shape), alpha=size)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Moves the singular values of each matrix in a batch close to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT

    a, b, c = NEWTON_SCHULZ
    x: Tensor = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _gradient(weight: Tensor) -> Tensor:
    return torch.zeros_like(weight) if weight.grad is None else weight.grad
