"""What training minimises: flow matching, and the error of a training-only head."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from tactus_policy.recat.model import ReCAT
from tactus_policy.training.batches import Example

# In normalised units. Larger errors count linearly, so that what cannot be foreseen
# does not drown the last centimetre.
HUBER_WIDTH = 0.05
# The weight of a chunk's last action against its first; late ones are rarely executed.
LAST_ACTION_WEIGHT = 0.25


class Objective(nn.Module):
    """The model, its training-only head, and their losses."""

    def __init__(self, model: ReCAT, scenes: Tensor | None) -> None:
        super().__init__()
        self.model = model
        self.scenes = scenes
        if scenes is not None:
            self.scene_head = nn.Linear(model.config.width, scenes.shape[1])

    def forward(self, batch: list[Example]) -> dict[str, Tensor]:
        z, m = self._features(batch)
        losses = {"action": self._flow_loss(z, m, torch.cat([e.chunks for e in batch]))}
        if self.scenes is not None:
            rows = [
                example.index for example in batch for _ in range(len(example.ticks))
            ]
            losses["scene"] = F.mse_loss(self.scene_head(m), self.scenes[rows])
        return losses

    def _features(self, batch: list[Example]) -> tuple[Tensor, Tensor]:
        """z and m at the drawn ticks.

        The memory scans every tick, but only the drawn frames pass gradients to the
        frame encoder: their neighbours would teach it much the same at many times
        the cost.
        """
        z = self.model.encode(
            torch.cat([example.images[example.ticks] for example in batch]),
            torch.cat([example.state[example.ticks] for example in batch]),
        )
        rest = []
        for example in batch:
            others = torch.ones(int(example.ticks.max()) + 1, dtype=torch.bool)
            others[example.ticks] = False
            ticks = others.nonzero()[:, 0]
            frames = torch.zeros(len(others), z.shape[1])
            if len(ticks):
                frames[ticks] = self.model.encode_episode(
                    example.images.index_select(0, ticks), example.state[ticks]
                )
            rest.append(frames)

        rows = torch.cat([torch.full_like(e.ticks, i) for i, e in enumerate(batch)])
        drawn = rows, torch.cat([example.ticks for example in batch])
        frames = pad_sequence(rest, batch_first=True).index_put(drawn, z)
        return z, self.model.memory(frames)[drawn]

    def _flow_loss(self, z: Tensor, m: Tensor, chunks: Tensor) -> Tensor:
        # Squaring favours high noise, where the chunk itself gives nothing away and
        # the decoder must read z and m.
        time = torch.rand(len(chunks)) ** 2
        noisy = torch.lerp(torch.randn_like(chunks), chunks, time[:, None, None])
        decoder = self.model.decoder
        estimate = decoder(noisy, decoder.condition(z, m), decoder.modulate(time))

        errors = F.smooth_l1_loss(estimate, chunks, reduction="none", beta=HUBER_WIDTH)
        weights = torch.linspace(1, LAST_ACTION_WEIGHT, chunks.shape[1])
        return (errors.mean((0, 2)) * weights).sum() / weights.sum()
