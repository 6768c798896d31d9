"""One step of descent: Muon for the hidden matrices, AdamW for all else."""

import torch
from torch import Tensor, nn

from tactus_policy.training.muon import Muon
from tactus_policy.training.recipe import Recipe

# Narrower matrices are input or output layers, which Muon does not suit.
NARROWEST_HIDDEN = 16


class Optimiser:
    def __init__(self, module: nn.Module, recipe: Recipe) -> None:
        self.recipe = recipe
        self.parameters = [p for p in module.parameters() if p.requires_grad]
        hidden = [
            layer.weight
            for layer in module.modules()
            if isinstance(layer, nn.Linear | nn.Conv2d)
            and layer.weight.requires_grad
            and min(layer.weight.flatten(1).shape) >= NARROWEST_HIDDEN
        ]
        taken = {id(weight) for weight in hidden}
        others = [p for p in self.parameters if id(p) not in taken]
        self.muon = Muon(hidden)
        self.adam = torch.optim.AdamW(
            others, betas=(0.9, 0.95), weight_decay=0.0, fused=True
        )

    def descend(self, loss: Tensor, step: int) -> None:
        """`step` counts from 1."""
        for parameter in self.parameters:
            parameter.grad = None
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters, 1.0, foreach=True)

        recipe = self.recipe
        rising = step / recipe.warm_up_steps
        falling = (recipe.steps + 1 - step) / (recipe.steps * recipe.decay_share)
        rate = recipe.learning_rate * min(rising, 1.0, falling)
        self.adam.param_groups[0]["lr"] = rate
        self.adam.step()
        self.muon.step(rate, recipe.weight_decay)
