"""What training minimises: the denoising error, and that of a training-only head."""

import math

import torch
import torch.nn.functional as F
from diffusers.schedulers.scheduling_ddpm import DDPMScheduler
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tactus_policy.memoact.config import SCHEDULE
from tactus_policy.memoact.model import MemoAct
from tactus_policy.training.example import TrainingExample

# In normalised units. Larger errors count linearly, so that what cannot be foreseen
# does not drown the last centimetre.
HUBER_WIDTH = 0.025
# Frames are read and encoded in blocks of about this many bytes.
BLOCK_BYTES = 1 << 23
# An episode's later blocks keep no activations, and are encoded again for the gradient.
KEPT_BLOCKS = 4


class Objective(nn.Module):
    """The model, its training-only head, and their losses."""

    def __init__(self, model: MemoAct, scene_width: int) -> None:
        super().__init__()
        self.model = model
        self.scene_head = (
            nn.Linear(model.config.width, scene_width) if scene_width else None
        )
        self.scheduler = DDPMScheduler(
            model.config.sampler.train_steps, beta_schedule=SCHEDULE
        )

    def forward(self, batch: list[TrainingExample]) -> dict[str, Tensor]:
        fused, remembers = self._conditions(batch)
        chunks = torch.cat([example.chunks for example in batch])
        weights = torch.cat([example.weights for example in batch])
        self.model.action_bound.clamp_(min=chunks.abs().max())

        losses = {"action": (weights * self._denoising_errors(fused, chunks)).mean()}
        if self.scene_head is not None:
            scenes = torch.cat([example.scene for example in batch])
            errors = (self.scene_head(fused) - scenes).square().mean(1)
            losses["scene"] = (remembers * errors).mean()
        return losses

    def _conditions(self, batch: list[TrainingExample]) -> tuple[Tensor, Tensor]:
        """The UNet's condition at each drawn step, and 1 where that had a memory."""
        episodes = [self._encode(example) for example in batch]
        pairs = list(zip(episodes, (example.drawn for example in batch), strict=True))
        tokens = torch.cat([episode[drawn] for episode, drawn in pairs])
        memory = self.model.memory
        if memory is None:
            return tokens, tokens.new_zeros(len(tokens))

        banks, masks = [], []
        for episode, drawn in pairs:
            bank, mask = memory.replay(episode)
            banks.append(bank.index_select(0, drawn))
            masks.append(mask[drawn])
        chance = torch.rand(len(tokens), 1, device=tokens.device)
        kept = torch.cat(masks) * (chance >= self.model.config.memory_dropout)
        return memory.fuse(tokens, torch.cat(banks), kept), kept[:, 0]

    def _encode(self, example: TrainingExample) -> Tensor:
        def encode(steps: slice) -> Tensor:
            return self.model.encode(example.images[steps], example.state[steps])

        size = max(1, BLOCK_BYTES // math.prod(example.images.shape))
        blocks = [slice(at, at + size) for at in range(0, len(example.state), size)]
        kept = [encode(block) for block in blocks[:KEPT_BLOCKS]]
        rest = [
            checkpoint(encode, block, use_reentrant=False, preserve_rng_state=False)
            for block in blocks[KEPT_BLOCKS:]
        ]
        return torch.cat(kept + rest)

    def _denoising_errors(self, fused: Tensor, chunks: Tensor) -> Tensor:
        config, unet = self.model.config, self.model.unet
        steps = config.sampler.train_steps
        time = torch.randint(steps, (len(chunks),), device=chunks.device)
        noise = torch.randn_like(chunks)
        noisy = self.scheduler.add_noise(chunks, noise, time)

        film = unet.time_term(time.float()) + unet.condition_term(fused)
        target = noise if config.sampler.prediction == "epsilon" else chunks
        if config.loss == "mse":
            errors = F.mse_loss(unet(noisy, film), target, reduction="none")
        else:
            errors = F.smooth_l1_loss(
                unet(noisy, film), target, reduction="none", beta=HUBER_WIDTH
            )
        return errors.mean((1, 2))
