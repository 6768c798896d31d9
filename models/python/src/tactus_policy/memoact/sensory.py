"""The sensory memory: one token for all that the cameras and joints show at a step."""

import torch
from torch import Tensor, nn

from tactus_policy.layers import feed_forward
from tactus_policy.memoact.config import Config
from tactus_policy.memoact.layers import QueryLayer


class Sensory(nn.Module):
    def __init__(self, config: Config, patches: int, channels: int, joints: int):
        """`patches` counts those of all cameras."""
        super().__init__()
        width, heads = config.width, config.readout_heads
        self.readout_token = nn.Parameter(0.1 * torch.randn(1, width))
        self.places = nn.Parameter(0.1 * torch.randn(patches, channels))
        # Heads start out looking at different patches. Even attention would be a
        # mean, which forgets where things are.
        self.place_bias = nn.Parameter(2.0 * torch.randn(heads, patches))
        self.readout = QueryLayer(
            width, channels, heads, config.readout_head_width, config.ffn_width
        )

        self.embed_state = feed_forward(joints, config.ffn_width, width)
        self.project_vision = nn.Linear(width, width)
        # Attention to a single key is a linear map of its value.
        self.attend_to_state = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, patches: Tensor, state: Tensor) -> Tensor:
        """[steps * cameras, patches, channels] and [steps, joints] to [steps, width]."""
        source = patches.reshape(-1, *self.places.shape) + self.places
        vision = self.readout(self.readout_token, source, self.place_bias)
        joints = self.attend_to_state(self.embed_state(state))
        token: Tensor = self.norm(self.project_vision(vision) + joints)
        return token
