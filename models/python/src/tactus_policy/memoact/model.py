"""The whole MemoAct model, in normalised units."""

import torch
from torch import Tensor, nn

from tactus_policy.backbones import make_backbone
from tactus_policy.interface import Interface
from tactus_policy.memoact.config import Config
from tactus_policy.memoact.consolidation import Consolidation
from tactus_policy.memoact.sensory import Sensory
from tactus_policy.memoact.unet import UNet


class MemoAct(nn.Module):
    # The sampler clips to this: 1, or the largest action of training if that is more.
    action_bound: Tensor

    def __init__(self, config: Config, interface: Interface) -> None:
        super().__init__()
        self.config = config
        self.interface = interface

        cameras = len(interface.cameras)
        self.backbone = make_backbone(
            config.backbone, cameras, interface.cameras[0].size, config.conv_channels
        )
        columns, rows = self.backbone.grid
        self.sensory = Sensory(
            config,
            cameras * columns * rows,
            self.backbone.channels,
            len(interface.state.names),
        )
        self.memory = None
        if config.memory.kind != "none":
            self.memory = Consolidation(config.width, config.memory)
        self.unet = UNet(config.unet, len(interface.action.names), config.width)
        self.register_buffer("action_bound", torch.ones(()))

    def encode(self, images: Tensor, state: Tensor) -> Tensor:
        """Images [steps, cameras, height, width, 3] and state to [steps, width]."""
        token: Tensor = self.sensory(self.backbone(images), state)
        return token
