"""Exports a ReCAT model as single-step graphs, with reference features from its scan."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from tactus_policy.export import Cache, Carry, Euler, write_bundle
from tactus_policy.interface import Observations
from tactus_policy.pretrained import merged
from tactus_policy.recat.language import Prompt
from tactus_policy.recat.model import ReCAT

Named = dict[str, Tensor]


@torch.no_grad()
def export(model: ReCAT, sample: Observations, destination: Path, name: str) -> None:
    config, instructor = model.config, model.instructor
    graphs = _Graphs(merged(model))
    instruct: Callable[..., Named] | None = graphs.instruct if instructor else None
    write_bundle(
        destination,
        name=name,
        interface=model.interface,
        example=sample,
        horizon=config.horizon,
        execute=config.execute,
        sampler=Euler(config.sampler_steps, noise_time=0),
        language=instructor.encoder.language if instructor else None,
        memory=graphs.memory,
        instruct=instruct,
        encode=graphs.encode,
        remember=graphs.remember,
        time=graphs.time,
        condition=graphs.condition,
        denoise=graphs.denoise,
        expected=scanned_features(model, sample),
        # Counted back from the end, so that the last plan rests on the whole episode.
        plans=range(len(sample.state) - 1, -1, -config.execute)[::-1],
    )


@torch.no_grad()
def scanned_features(model: ReCAT, sample: Observations) -> Named:
    """Runs the episode as training does: in one scan, and with any adapters apart."""
    state = model.interface.state.normalise(sample.state)
    z = model.encode_episode(sample.images, state, model.prompt([sample.instruction]))
    return {"z": z, "m": model.memory(z[None])[0]}


class _Graphs:
    """The model's parts, by the roles that they have in a bundle."""

    def __init__(self, model: ReCAT) -> None:
        self.model = model
        self.memory = {
            name: Carry(f"{name}.next", tuple(initial.shape))
            if len(initial)
            else Cache(f"{name}.row", (1, *initial.shape[1:]))
            for name, initial in model.memory.initial_state().items()
        }

    def instruct(self, tokens: Tensor, mask: Tensor) -> Named:
        assert self.model.instructor is not None
        prompt: Prompt = self.model.instructor(tokens, mask, self.model.compressor)
        return prompt._asdict()

    def encode(self, images: Named, state: Tensor, **instructed: Tensor) -> Named:
        prompt = Prompt(**instructed) if instructed else None
        frame = torch.cat(list(images.values()))[None]
        return {"z": self.model.encode(frame, state, prompt)}

    def remember(self, z: Tensor, **rest: Tensor) -> Named:
        outputs = self.model.memory.step(z, [rest[name] for name in self.memory])
        names = ["m", *(entry.output for entry in self.memory.values())]
        return dict(zip(names, outputs, strict=True))

    def time(self, time: Tensor) -> Named:
        modulation = self.model.decoder.modulate(time)[0]
        return {"modulation": modulation, "time_left": 1 - time}

    def condition(self, z: Tensor, m: Tensor) -> Named:
        return {"reads": self.model.decoder.condition(z, m)[0]}

    def denoise(
        self, x: Tensor, reads: Tensor, modulation: Tensor, time_left: Tensor
    ) -> Tensor:
        # With a batch axis, ONNX Runtime would reshape around every matrix product.
        return self.model.decoder.velocity(x[0], reads, modulation, time_left)[None]
