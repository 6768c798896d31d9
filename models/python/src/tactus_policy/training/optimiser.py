"""One step of descent: Muon or AdamW for the hidden matrices, AdamW for all else."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from tactus_policy.training.muon import Muon
from tactus_policy.training.recipe import Recipe

# Narrower matrices are input or output layers, which Muon does not suit.
NARROWEST_HIDDEN = 16


class Optimiser:
    """Make it once the module is on its device."""

    def __init__(self, module: nn.Module, recipe: Recipe) -> None:
        self.recipe = recipe
        self.parameters = [p for p in module.parameters() if p.requires_grad]
        matrices = {
            id(layer.weight)
            for layer in module.modules()
            if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d)
            and min(layer.weight.flatten(1).shape) >= NARROWEST_HIDDEN
        }
        hidden = [p for p in self.parameters if id(p) in matrices]
        others = [p for p in self.parameters if id(p) not in matrices]

        uses_muon = recipe.optimiser == "muon"
        self.muon = Muon(hidden if uses_muon else [])
        groups = [{"params": others, "weight_decay": 0.0}]
        if not uses_muon:
            groups.append({"params": hidden, "weight_decay": recipe.weight_decay})
        self.adam = torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)

    def descend(self, step: int) -> Tensor:
        """Uses the gradient up, and returns its norm. `step` counts from 1."""
        norm = nn.utils.clip_grad_norm_(self.parameters, 1.0)

        recipe = self.recipe
        rising = step / max(1, recipe.warm_up_steps)
        falling = (recipe.steps + 1 - step) / max(1, recipe.steps * recipe.decay_share)
        rate = recipe.learning_rate * min(rising, 1.0, falling)
        for group in self.adam.param_groups:
            group["lr"] = rate
        self.adam.step()
        self.muon.step(rate, recipe.weight_decay)

        for parameter in self.parameters:
            parameter.grad = None
        return norm

    def state(self) -> dict[str, Tensor]:
        return {f"muon.{i}": m for i, m in enumerate(self.muon.momenta)} | {
            f"adam.{index}.{name}": value
            for index, values in self.adam.state_dict()["state"].items()
            for name, value in values.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        for index, momentum in enumerate(self.muon.momenta):
            momentum.copy_(tensors[f"muon.{index}"])

        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, value in tensors.items():
            if key.startswith("adam."):
                _, place, name = key.split(".")
                state[int(place)][name] = value.clone()
        self.adam.load_state_dict(self.adam.state_dict() | {"state": state})
