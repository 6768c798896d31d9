"""Exports a ReCAT model as single-step graphs, with a reference from its scan."""

from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from tactus_policy import bundle
from tactus_policy.graphs import Function, write_graph
from tactus_policy.interface import Observations
from tactus_policy.recat.model import ReCAT


@torch.no_grad()
def export(model: ReCAT, sample: Observations, destination: Path, name: str) -> None:
    config = model.config
    with bundle.replacing(destination) as folder:
        compute_reference(model, sample).write(folder, model.interface)
        bundle.write_manifest(
            folder,
            name=name,
            interface=model.interface,
            horizon=config.horizon,
            execute=config.execute,
            graphs=_write_graphs(model, sample, folder),
            memory=_memory(model),
            sampler={"kind": "euler", "steps": config.sampler_steps, "noise_time": 0},
        )


@torch.no_grad()
def compute_reference(model: ReCAT, sample: Observations) -> bundle.Reference:
    """Runs the episode as training does, so that `verify` tests steps against scan."""
    interface, config = model.interface, model.config
    z = model.encode_episode(sample.images, interface.state.normalise(sample.state))
    m = model.memory(z[None])[0]

    # Counted back from the end, so that the last plan rests on the whole episode.
    steps = torch.arange(len(z) - 1, -1, -config.execute).flip(0)
    shape = (len(steps), config.horizon, len(interface.action.names))
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    chunks = model.plan(z[steps], m[steps], noise, model.schedule())
    actions = interface.action.restore(chunks)
    return bundle.Reference(sample, {"z": z, "m": m}, steps, noise, actions)


def _memory(model: ReCAT) -> list[dict[str, str]]:
    return [
        {"kind": "carry", "input": name, "output": f"{name}.next"}
        if len(initial)
        else {"kind": "cache", "input": name, "output": f"{name}.row"}
        for name, initial in model.memory.initial_state().items()
    ]


def _write_graphs(model: ReCAT, sample: Observations, folder: Path) -> dict[str, str]:
    """Returns the file name of each graph by its role."""
    decoder, interface, memory = model.decoder, model.interface, _memory(model)

    def encode(state: Tensor, *images: Tensor) -> tuple[Tensor, ...]:
        return (model.encode(torch.cat(images)[None], state),)

    def remember(z: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        return model.memory.step(z, state)

    def time(flow_time: Tensor) -> tuple[Tensor, ...]:
        return decoder.modulate(flow_time)[0], 1 - flow_time

    def condition(z: Tensor, m: Tensor) -> tuple[Tensor, ...]:
        return (decoder.condition(z, m)[0],)

    def denoise(x: Tensor, *terms: Tensor) -> tuple[Tensor, ...]:
        # With a batch axis, ONNX Runtime would reshape around every matrix product.
        return (decoder.velocity(x[0], *terms)[None],)

    feature = torch.zeros(1, model.config.width)
    observation = {"state": sample.state[:1]} | {
        f"image.{camera.name}": sample.images[:1, index]
        for index, camera in enumerate(interface.cameras)
    }
    flow = {
        "x": torch.zeros(1, model.config.horizon, len(interface.action.names)),
        "reads": decoder.condition(feature, feature)[0],
        "modulation": decoder.modulate(torch.zeros(1))[0],
        "time_left": torch.ones(1),
    }
    graphs: list[tuple[Function, dict[str, Tensor], list[str]]] = [
        (encode, observation, ["z"]),
        (
            remember,
            {"z": feature} | model.memory.initial_state(),
            ["m", *(entry["output"] for entry in memory)],
        ),
        (time, {"time": torch.zeros(1)}, ["modulation", "time_left"]),
        (condition, {"z": feature, "m": feature}, ["reads"]),
        (denoise, flow, ["velocity"]),
    ]

    caches = [entry["input"] for entry in memory if entry["kind"] == "cache"]
    files = {}
    for function, inputs, outputs in tqdm(graphs, "exporting", disable=None):
        role = function.__name__
        files[role] = f"{role}.onnx"
        write_graph(folder / files[role], model, function, inputs, outputs, caches)
    return files
