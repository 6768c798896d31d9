"""LeRobot's two networks as the functions that `write_bundle` takes."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tactus_policy.export import DDIM, DDPM, Direct, Window
from tactus_policy.lerobot_import.film import SplitUNet
from tactus_policy.lerobot_import.scaling import Affine

Images = dict[str, Tensor]


@dataclass(frozen=True)
class Adapter:
    """Between a bundle's tensors and the network's."""

    state: Affine
    pixels: list[Affine]  # in the order of the cameras
    action_signs: Tensor

    def pictures(self, images: Images) -> list[Tensor]:
        pairs = zip(self.pixels, images.values(), strict=True)
        return [scale(image.permute(0, 3, 1, 2).float()) for scale, image in pairs]


def act(policy: Any, adapter: Adapter) -> dict[str, Any]:
    """ACT has no memory, so all of it runs once a plan."""
    model = policy.model

    # LeRobot's own `forward` takes each picture's tokens apart and stacks them again,
    # which would be four in five of the graph's operators. Tokens are [count, 1, width].
    def denoise(images: Images, state: Tensor) -> Tensor:
        latent = torch.zeros(1, policy.config.latent_dim)
        tokens = [
            model.encoder_latent_input_proj(latent)[None],
            model.encoder_robot_state_input_proj(adapter.state(state))[None],
        ]
        places = [model.encoder_1d_feature_pos_embed(torch.arange(2))[:, None]]
        for picture in adapter.pictures(images):
            grid = model.backbone(picture)["feature_map"]
            tokens.append(_as_tokens(model.encoder_img_feat_input_proj(grid)))
            places.append(_as_tokens(model.encoder_cam_feat_pos_embed(grid)))

        place = torch.cat(places)
        queries = model.decoder_pos_embed(torch.arange(policy.config.chunk_size))[
            :, None
        ]
        decoded = model.decoder(
            torch.zeros_like(queries),
            model.encoder(torch.cat(tokens), pos_embed=place),
            encoder_pos_embed=place,
            decoder_pos_embed=queries,
        )
        chunk: Tensor = model.action_head(decoded.transpose(0, 1))
        return chunk * adapter.action_signs

    return {
        "horizon": policy.config.chunk_size,
        "execute": policy.config.n_action_steps,
        "sampler": Direct(),
        "denoise": denoise,
    }


def diffusion(policy: Any, adapter: Adapter) -> dict[str, Any]:
    config, model = policy.config, policy.diffusion
    # These resize and crop by themselves. The daemon would round to grey levels.
    encoders = model.rgb_encoder
    if not config.use_separate_rgb_encoder_per_camera:
        encoders = [encoders] * len(adapter.pixels)

    def observe(images: Images, state: Tensor) -> Tensor:
        pairs = zip(encoders, adapter.pictures(images), strict=True)
        seen = [encoder(picture) for encoder, picture in pairs]
        return torch.cat([adapter.state(state), *seen], 1)

    unet = SplitUNet(model.unet)

    def denoise(x: Tensor, time_film: Tensor, condition_film: Tensor) -> Tensor:
        # Noise, clipping and every step are symmetric, so a joint can be mirrored.
        signs = adapter.action_signs
        prediction: Tensor = unet(x * signs, time_film + condition_film)
        return prediction * signs

    past = config.n_obs_steps - 1
    functions: dict[str, Any] = {
        "encode": lambda images, state: {"token": observe(images, state)},
        "memory": {"window": Window("token", config.n_obs_steps)},
        "remember": lambda window: {"observed": window.reshape(1, -1)},
        "condition": unet.condition,
    }
    if not past:
        functions = {
            "condition": lambda images, state: unet.condition(observe(images, state))
        }

    sampler = {"DDPM": DDPM, "DDIM": DDIM}[config.noise_scheduler_type](
        steps=model.num_inference_steps,
        train_steps=config.num_train_timesteps,
        schedule=config.beta_schedule,
        betas=(config.beta_start, config.beta_end),
        prediction=config.prediction_type,
        clip=config.clip_sample_range if config.clip_sample else None,
    )
    return {
        "past": past,
        "horizon": config.horizon - past,
        "execute": min(config.n_action_steps, config.horizon - past),
        "sampler": sampler,
        "time": unet.time,
        "denoise": denoise,
        **functions,
    }


def _as_tokens(grid: Tensor) -> Tensor:
    return grid.flatten(2).permute(2, 0, 1)


NETWORKS = {"act": act, "diffusion": diffusion}
