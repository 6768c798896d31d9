"""The whole ReCAT model, in normalised units."""

import torch
from torch import Tensor, nn

from tactus_policy.backbones import make_backbone
from tactus_policy.errors import InputError
from tactus_policy.interface import Interface
from tactus_policy.recat.attention import feed_forward
from tactus_policy.recat.compressor import Compressor
from tactus_policy.recat.config import Config
from tactus_policy.recat.decoder import Decoder
from tactus_policy.recat.stack import Stack

# The longest initial time constants, in tokens and in ticks.
FRAME_SPAN = 100.0
MEMORY_SPAN = 1500.0
# Frames are encoded in blocks of about this many bytes, which bounds the memory needed.
BLOCK_BYTES = 1 << 21


class ReCAT(nn.Module):
    def __init__(self, config: Config, interface: Interface) -> None:
        super().__init__()
        self.config = config
        self.interface = interface

        sizes = {camera.size for camera in interface.cameras}
        if len(sizes) != 1:
            raise InputError(
                f"ReCAT needs cameras of one prepared size, but has {sorted(sizes)}. "
                "Give every camera the same size."
            )
        cameras, joints = len(interface.cameras), len(interface.state.names)

        self.backbone = make_backbone(
            config.backbone, cameras, sizes.pop(), config.conv_channels
        )
        self.compressor = Compressor(
            config, cameras, self.backbone.channels, self.backbone.grid
        )
        self.embed_state = feed_forward(joints, config.ffn_width, config.width)
        self.encoder = Stack(config, config.encoder, FRAME_SPAN, causal=False)
        self.memory = Stack(config, config.memory, MEMORY_SPAN, causal=True)
        self.decoder = Decoder(config, len(interface.action.names))

    def encode(self, images: Tensor, state: Tensor) -> Tensor:
        """Images [frames, cameras, height, width, 3] and state to z [frames, width]."""
        vision = self.compressor(self.backbone(images))
        tokens = torch.cat([vision, self.embed_state(state)[:, None]], 1)
        encoded: Tensor = self.encoder(tokens)
        return encoded[:, -1]

    @torch.no_grad()
    def encode_episode(self, images: Tensor, state: Tensor) -> Tensor:
        """`encode` for any number of frames, without gradients."""
        block = max(1, BLOCK_BYTES // images[0].numel())
        pairs = zip(images.split(block), state.split(block), strict=True)
        return torch.cat([self.encode(*pair) for pair in pairs])

    def schedule(self) -> list[tuple[Tensor, Tensor]]:
        """For each Euler step, the modulation and the flow time that is left."""
        times = torch.arange(self.config.sampler_steps) / self.config.sampler_steps
        return list(zip(self.decoder.modulate(times), 1 - times, strict=True))

    def plan(
        self, z: Tensor, m: Tensor, noise: Tensor, schedule: list[tuple[Tensor, Tensor]]
    ) -> Tensor:
        """Carries noise [batch, horizon, actions] along the flow to action chunks."""
        condition = self.decoder.condition(z, m)
        x = noise
        for step in schedule:
            x = x + self.decoder.velocity(x, condition, *step) / len(schedule)
        return x
