"""Takes the FiLM terms out of LeRobot's UNet, so that a sampler's steps do not repeat them.

Each block's is Linear(Mish(concat(time, condition))): a term for the time plus a term for
the condition.
"""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class _Columns(nn.Module):
    def __init__(self, start: int, width: int) -> None:
        super().__init__()
        self.start, self.width = start, width

    def forward(self, values: Tensor) -> Tensor:
        return values[:, self.start : self.start + self.width]


class SplitUNet(nn.Module):
    """Shares the weights of `unet`, which stays as it is."""

    def __init__(self, unet: Any) -> None:
        super().__init__()
        self.unet = copy.deepcopy(unet, {id(p): p for p in unet.parameters()})
        blocks = [m for m in self.unet.modules() if hasattr(m, "cond_encoder")]
        linears = [block.cond_encoder[1] for block in blocks]

        self.embed_time = self.unet.diffusion_step_encoder
        time_width = self.embed_time[-1].out_features
        weights = torch.cat([linear.weight for linear in linears]).detach()
        self.for_time = nn.Parameter(weights[:, :time_width].clone())
        self.for_condition = nn.Parameter(weights[:, time_width:].clone())
        self.bias = nn.Parameter(
            torch.cat([linear.bias for linear in linears]).detach()
        )

        # The UNet hands its time's embedding to every block, so the terms go in as that.
        self.unet.diffusion_step_encoder = nn.Identity()
        start = 0
        for block, linear in zip(blocks, linears, strict=True):
            block.cond_encoder = _Columns(start, linear.out_features)
            start += linear.out_features

    def time(self, time: Tensor) -> dict[str, Tensor]:
        embedded = F.mish(self.embed_time(time))
        return {"time_film": F.linear(embedded, self.for_time, self.bias)}

    def condition(self, observed: Tensor) -> dict[str, Tensor]:
        return {"condition_film": F.linear(F.mish(observed), self.for_condition)}

    def forward(self, x: Tensor, film: Tensor) -> Tensor:
        prediction: Tensor = self.unet(x, film)
        return prediction
