"""What training minimises: flow matching, and the error of a training-only head."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from tactus_policy.recat.model import ReCAT
from tactus_policy.training.example import TrainingExample

# In normalised units. Larger errors count linearly, so that what cannot be foreseen
# does not drown the last centimetre.
HUBER_WIDTH = 0.05
# The weight of a chunk's last action against its first; late ones are rarely executed.
LAST_ACTION_WEIGHT = 0.25
FRAMES_READ_AT_ONCE = 256


class Objective(nn.Module):
    """The model, its training-only head, and their losses."""

    def __init__(self, model: ReCAT, scene_width: int) -> None:
        super().__init__()
        self.model = model
        self.scene_head = (
            nn.Linear(model.config.width, scene_width) if scene_width else None
        )

    def forward(self, batch: list[TrainingExample]) -> dict[str, Tensor]:
        z, m = self.features(batch)
        chunks = torch.cat([example.chunks for example in batch])
        weights = torch.cat([example.weights for example in batch])
        losses = {"action": (self._flow_losses(z, m, chunks) * weights).mean()}
        if self.scene_head is not None:
            scenes = torch.cat([example.scene for example in batch])
            losses["scene"] = F.mse_loss(self.scene_head(m), scenes)
        return losses

    def features(self, batch: list[TrainingExample]) -> tuple[Tensor, Tensor]:
        """z and m at the drawn ticks.

        The memory scans every tick, but only the drawn frames pass gradients to the
        frame encoder: their neighbours would teach it much the same at many times
        the cost.
        """
        rows = torch.cat([torch.full_like(e.drawn, i) for i, e in enumerate(batch)])
        prompts = self.model.prompt([example.instruction for example in batch])
        z = self.model.encode(
            torch.cat([example.images[example.drawn] for example in batch]),
            torch.cat([example.state[example.drawn] for example in batch]),
            prompts.take(rows) if prompts else None,
        )
        rest = []
        for row, example in enumerate(batch):
            prompt = prompts.take(slice(row, row + 1)) if prompts else None
            others = z.new_ones(len(example.state), dtype=torch.bool)
            others[example.drawn] = False
            frames = z.new_zeros(len(others), z.shape[1])
            if others.any():
                for ticks in others.nonzero()[:, 0].split(FRAMES_READ_AT_ONCE):
                    frames[ticks] = self.model.encode_episode(
                        example.images[ticks], example.state[ticks], prompt
                    )
            rest.append(frames)

        drawn = rows, torch.cat([example.drawn for example in batch])
        frames = pad_sequence(rest, batch_first=True).index_put(drawn, z)
        return z, self.model.memory(frames)[drawn]

    def _flow_losses(self, z: Tensor, m: Tensor, chunks: Tensor) -> Tensor:
        # Squaring favours high noise, where the chunk itself gives nothing away and
        # the decoder must read z and m.
        time = torch.rand(len(chunks), device=chunks.device) ** 2
        noisy = torch.lerp(torch.randn_like(chunks), chunks, time[:, None, None])
        decoder = self.model.decoder
        estimate = decoder(noisy, decoder.condition(z, m), decoder.modulate(time))

        errors = F.smooth_l1_loss(estimate, chunks, reduction="none", beta=HUBER_WIDTH)
        weights = torch.linspace(1, LAST_ACTION_WEIGHT, chunks.shape[1]).to(chunks)
        return errors.mean(2) @ weights / weights.sum()
