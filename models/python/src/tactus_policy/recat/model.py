"""The whole ReCAT model, in normalised units."""

import torch
from torch import Tensor, nn

from tactus_policy.backbones import make_backbone
from tactus_policy.interface import Interface
from tactus_policy.layers import feed_forward
from tactus_policy.recat.compressor import Compressor
from tactus_policy.recat.config import Config
from tactus_policy.recat.decoder import Decoder
from tactus_policy.recat.language import Prompt, make_instructor
from tactus_policy.recat.stack import frame_encoder, memory

# Frames are encoded in blocks of about this many bytes, which bounds the memory needed.
BLOCK_BYTES = 1 << 21


class ReCAT(nn.Module):
    def __init__(self, config: Config, interface: Interface) -> None:
        super().__init__()
        self.config = config
        self.interface = interface

        cameras, joints = len(interface.cameras), len(interface.state.names)

        self.backbone = make_backbone(
            config.backbone,
            cameras,
            interface.cameras[0].size,
            config.conv_channels,
            config.vision_lora_rank,
        )
        self.compressor = Compressor(
            config, cameras, self.backbone.channels, self.backbone.grid
        )
        self.embed_state = feed_forward(joints, config.ffn_width, config.width)
        self.encoder = frame_encoder(config)
        self.memory = memory(config)
        self.decoder = Decoder(config, len(interface.action.names))
        self.instructor = make_instructor(config)

    def prompt(self, instructions: list[str | None]) -> Prompt | None:
        """A row for each instruction, or None if the model reads no language."""
        if self.instructor is None:
            return None
        tokens, mask = self.instructor.tokenise(instructions)
        prompt: Prompt = self.instructor(tokens, mask, self.compressor)
        return prompt

    def encode(
        self, images: Tensor, state: Tensor, prompt: Prompt | None = None
    ) -> Tensor:
        """Images [frames, cameras, height, width, 3] and state to z [frames, width]."""
        if prompt is None and self.instructor is not None:
            raise ValueError("this model reads language; pass what `prompt` gives")
        patches = self.backbone(images)
        joints = self.embed_state(state)[:, None]

        if prompt is None:
            vision = self.compressor(patches, self.compressor.ask())
            tokens = torch.cat([vision, joints], 1)
            last: Tensor = self.encoder(tokens, pick=lambda sequence: sequence[:, -1])
            return last

        vision = self.compressor(patches, prompt.queries)
        tokens = torch.cat([vision, prompt.text + prompt.place * joints], 1)

        def at_joints(sequence: Tensor) -> Tensor:
            return (sequence[:, vision.shape[1] :] * prompt.place).sum(1)

        z: Tensor = self.encoder(tokens, prompt.bias, at_joints)
        return z

    @torch.no_grad()
    def encode_episode(
        self, images: Tensor, state: Tensor, prompt: Prompt | None = None
    ) -> Tensor:
        """`encode` for any number of frames with one instruction, without gradients."""
        block = max(1, BLOCK_BYTES // images[0].numel())
        pairs = zip(images.split(block), state.split(block), strict=True)
        return torch.cat([self.encode(*pair, prompt) for pair in pairs])

    def schedule(self) -> list[tuple[Tensor, Tensor]]:
        """For each Euler step, the modulation and the flow time that is left."""
        steps, device = self.config.sampler_steps, self.decoder.positions.device
        times = torch.arange(steps, device=device) / steps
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
