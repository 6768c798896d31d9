"""Image backbones: u8 [frames, cameras, height, width, 3] to a grid of patch features.

Both return [frames * cameras, patches, channels], with the patches row by row.
"""

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tactus_policy.errors import InputError
from tactus_policy.pretrained import with_lora

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)
# Grey levels from the mean picture that make one unit of the conv backbone's input.
CONTRAST = 32.0
HOW_TO_RESIZE = "with --image-size (for recordings, that of `tactus demonstrate`)"
# What a DINOv2 computes depends on these, and its weights do not show them.
DINO_TRAITS = ("num_attention_heads", "hidden_act", "layer_norm_eps")


class ConvBackbone(nn.Module):
    """Strided convolutions on the difference from each camera's mean picture."""

    mean_picture: Tensor

    def __init__(self, channels: tuple[int, ...], cameras: int, size: tuple[int, int]):
        super().__init__()
        strides = [4] + [2] * (len(channels) - 1)
        self.layers = nn.Sequential()
        for inputs, outputs, stride in zip(
            (3, *channels[:-1]), channels, strides, strict=True
        ):
            conv = nn.Conv2d(inputs, outputs, stride, stride)
            nn.init.kaiming_normal_(conv.weight)
            self.layers.extend([conv, nn.ReLU(inplace=True)])

        self.channels = channels[-1]
        self.grid = _grid(size, patch=2 ** (len(channels) + 1))
        shape = (cameras, size[1], size[0], 3)
        self.register_buffer("mean_picture", torch.full(shape, 128.0))

    def forward(self, images: Tensor) -> Tensor:
        pixels = images.float().sub_(self.mean_picture).mul_(1 / CONTRAST)
        features: Tensor = self.layers(pixels.flatten(0, 1).permute(0, 3, 1, 2))
        return features.permute(0, 2, 3, 1).flatten(1, 2)


class DinoBackbone(nn.Module):
    """A frozen DINOv2, with its position embeddings resampled once for one size."""

    positions: Tensor
    pixel_mean: Tensor
    pixel_scale: Tensor

    def __init__(self, name: str, size: tuple[int, int], lora_rank: int = 0) -> None:
        super().__init__()
        # Importing transformers takes seconds, which the conv backbone need not pay.
        from tactus_policy.dino import load_dino

        self.dino = with_lora(load_dino(name), lora_rank, ["q_proj", "v_proj"])
        self.adapted = lora_rank > 0

        config = self.dino.config
        self.channels = config.hidden_size
        self.grid = _grid(size, config.patch_size)
        self.size = size
        self.traits = {f"the backbone's {k}": getattr(config, k) for k in DINO_TRAITS}
        constants = {
            "positions": None,
            "pixel_mean": 255 * torch.tensor(IMAGENET_MEAN),
            "pixel_scale": 1 / (255 * torch.tensor(IMAGENET_DEVIATION)),
        }
        for key, value in constants.items():
            self.register_buffer(key, value, persistent=False)
        self._resample_positions()
        # A checkpoint's weights replace those that were loaded by name.
        self.register_load_state_dict_post_hook(DinoBackbone._resample_positions)  # type: ignore[no-untyped-call]

    def _resample_positions(self, *_: object) -> None:
        tokens = torch.empty(1, 1 + self.grid[0] * self.grid[1], self.channels)
        resample = self.dino.embeddings.interpolate_pos_encoding
        self.positions = resample(tokens, *self.size[::-1]).detach().clone()

    def forward(self, images: Tensor) -> Tensor:
        pixels = (images.flatten(0, 1).float() - self.pixel_mean) * self.pixel_scale
        patches = self.dino.embeddings.patch_embeddings(pixels.permute(0, 3, 1, 2))
        class_token = self.dino.embeddings.cls_token.expand(len(patches), -1, -1)

        tokens = torch.cat([class_token, patches], 1) + self.positions
        for layer in self.dino.encoder.layer:
            if self.adapted and torch.is_grad_enabled():
                # Kept for the backward pass, activations would take gigabytes.
                tokens = checkpoint(layer, tokens, use_reentrant=False)
            else:
                tokens = layer(tokens)
        features: Tensor = self.dino.layernorm(tokens[:, 1:])
        return features


def make_backbone(
    name: str,
    cameras: int,
    size: tuple[int, int],
    conv_channels: tuple[int, ...] = (16, 32, 64),
    lora_rank: int = 0,
) -> ConvBackbone | DinoBackbone:
    """`name` is `conv`, or the hub name or folder of a DINOv2 model.

    `conv` trains whole. Of a DINOv2, only its adapters do, if `lora_rank` is above 0.
    """
    if name == "conv":
        return ConvBackbone(conv_channels, cameras, size)
    return DinoBackbone(name, size, lora_rank)


def _grid(size: tuple[int, int], patch: int) -> tuple[int, int]:
    width, height = size
    if width % patch or height % patch:
        raise InputError(
            f"the images are {width}x{height}, but this backbone reads patches of "
            f"{patch} pixels. Make each side a multiple of {patch} {HOW_TO_RESIZE}."
        )
    return width // patch, height // patch
