"""The training loop, and the file from which it resumes."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from safetensors.torch import load_file
from torch import Tensor, nn

from tactus_policy import checkpoint
from tactus_policy.checkpoint import Checkpoint
from tactus_policy.errors import InputError
from tactus_policy.training.batches import Batches
from tactus_policy.training.destination import Destination
from tactus_policy.training.example import TrainingExample
from tactus_policy.training.optimiser import Optimiser
from tactus_policy.training.progress import Progress
from tactus_policy.training.stopping import Stopped, stop_requests


@dataclass(kw_only=True)
class Loop:
    result: Checkpoint
    objective: nn.Module  # holds the result's model
    batches: Batches
    accelerator: Accelerator
    destination: Destination
    settings: dict[str, Any]
    save_seconds: float

    def __post_init__(self) -> None:
        self.recipe = self.batches.recipe
        self.pretrained = checkpoint.pretrained_digest(self.result.model)
        # The models have no dropout, and a frozen backbone's must stay off.
        self.replica = self.accelerator.prepare(self.objective).eval()
        self.optimiser = Optimiser(self.objective, self.recipe)

    def run(self, earlier: dict[str, Any] | None) -> dict[str, Any]:
        """Goes on from the record of an unfinished run, and returns the final one."""
        done, recent = (earlier["step"], earlier["losses"]) if earlier else (0, [])
        if earlier:
            self._restore(self.destination.resume)

        is_main, steps = self.accelerator.is_main_process, self.recipe.steps
        saved = time.monotonic()
        with (
            stop_requests() as requests,
            Progress(done, steps, recent, quiet=not is_main) as progress,
        ):
            for step, batch in enumerate(self.batches.after(done), done + 1):
                losses, stop = self._step(step, batch, requests)
                progress.recent.append(losses)
                due = stop or time.monotonic() - saved >= self.save_seconds
                if is_main and due and step < steps:
                    self._save_to_resume(self._record(step, progress))
                    saved = time.monotonic()

                # After saving: the same Ctrl-C may have ended the log's reader.
                progress.show(step)
                if stop and step < steps:
                    # A launcher may end all processes once the first has gone.
                    self.accelerator.wait_for_everyone()
                    raise Stopped(
                        f"saved step {step} of {steps} in {self.destination.resume}. "
                        "Repeat the command to go on.",
                        stop,
                    )

            record = self._record(steps, progress)
            if is_main:
                self.result.save(self.destination.out, {"run": record})
                self.destination.resume.unlink(missing_ok=True)
        return record

    def _step(
        self, step: int, batch: list[TrainingExample], requests: list[int]
    ) -> tuple[dict[str, float], int]:
        """Returns the losses, and the signal that any process got, or 0."""
        losses: dict[str, Tensor] = self.replica(batch)
        total = losses["action"] + self.recipe.scene_weight * losses.get("scene", 0.0)
        if self.accelerator.num_processes > 1:
            # The others wait for every gradient, even of what this batch did not use.
            total = total + 0 * sum(p.sum() for p in self.optimiser.parameters)
        self.accelerator.backward(total)
        norm = self.optimiser.descend(step)

        # One exchange, so that all processes report, fail and stop alike.
        asked = total.new_tensor(requests[0] if requests else 0)
        row = torch.stack([asked, norm, *losses.values()]).detach()
        rows = self.accelerator.gather(row[None])
        values = rows[:, 1:].mean(0).tolist()
        if not all(map(math.isfinite, values)):
            raise InputError(
                f"the loss or its gradient is not finite at step {step}. "
                f"Lower --learning-rate from {self.recipe.learning_rate}."
            )
        return dict(zip(losses, values[1:], strict=True)), int(rows[:, 0].max())

    def _record(self, step: int, progress: Progress) -> dict[str, Any]:
        return {
            "settings": self.settings,
            "parameters": checkpoint.count_parameters(self.result.model),
            "step": step,
            "losses": list(progress.recent),
        }

    def _save_to_resume(self, record: dict[str, Any]) -> None:
        extra = {f"head.{k}": v for k, v in self._heads().items()}
        extra |= {f"optimiser.{k}": v for k, v in self.optimiser.state().items()}
        self.result.save(
            self.destination.resume, {"run": record}, extra, self.pretrained
        )

    @torch.no_grad()
    def _restore(self, path: Path) -> None:
        tensors = load_file(path)
        description = checkpoint.describe(path) or {}
        checkpoint.load_weights(self.result.model, path, description, tensors)
        for name, weight in self._heads().items():
            weight.copy_(tensors[f"head.{name}"])
        self.optimiser.restore(checkpoint.under("optimiser.", tensors))

    def _heads(self) -> dict[str, Tensor]:
        """What the objective learns beside the model."""
        model = set(map(id, self.result.model.state_dict(keep_vars=True).values()))
        tensors = self.objective.state_dict(keep_vars=True)
        return {name: t for name, t in tensors.items() if id(t) not in model}
