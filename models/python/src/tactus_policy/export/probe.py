"""A first step and plan in PyTorch, which find wiring mistakes before any export."""

from dataclasses import replace

import torch

from tactus_policy.export.example import Frames
from tactus_policy.export.function import IMAGE, Tensors
from tactus_policy.export.limits import MAX_ELEMENTS, listed, require
from tactus_policy.export.memory import Bank, Cache, Window
from tactus_policy.export.modules import Borrowed
from tactus_policy.export.policy import ROLES, Policy, summarisers
from tactus_policy.export.rollout import Rollout
from tactus_policy.export.samplers import Direct


def probe(policy: Policy, frames: Frames, borrowed: Borrowed) -> None:
    """Afterwards each of the policy's functions knows its inputs and outputs."""
    owners = {"state": "the observation", "x": "the sampler", "time": "the sampler"}
    owners |= {IMAGE + camera: "the observation" for camera in frames.images}
    for name, kind in policy.memory.items():
        require(
            name not in owners,
            f"`{name}` belongs to {owners.get(name)}. Rename that key of `memory`.",
        )
        names = [name, f"{name}.mask"] if isinstance(kind, Bank) else [name]
        owners |= dict.fromkeys(names, "the memory's input")

    def run(role: str, offered: Tensors, when: str) -> Tensors:
        function = policy.functions[role]
        if function.outputs:
            return function(offered, when)

        outputs = function.probe(offered, borrowed)
        if role in ROLES:
            _claim(role, outputs, owners | dict.fromkeys(function.inputs, "its input"))
            owners.update(dict.fromkeys(outputs, f"an output of `{role}`"))
        if role == "remember":
            _check_memory(policy, offered, outputs)
        if role == "denoise":
            origin = "[1, past + horizon, joints] is"
            _expect(role, outputs, policy.sampler.output, policy.chunk_shape, origin)
        return outputs

    rollout = Rollout(policy, frames, run)
    rollout.advance()

    for name, role in summarisers(policy.memory).items():
        bank = policy.memory[name]
        assert isinstance(bank, Bank)
        token = rollout.values[bank.output]
        outputs = run(role, {"tokens": token.repeat(bank.group, 1)}, "")
        _expect(role, outputs, "summary", token.shape, "a token is")

    sampler = policy.sampler
    short = sampler if isinstance(sampler, Direct) else replace(sampler, steps=1)
    rollout.plan({}, 0, short)


def _claim(role: str, outputs: Tensors, owners: dict[str, str]) -> None:
    for name in outputs:
        require(
            name not in owners,
            f"`{role}` returns `{name}`, which is the name of {owners.get(name)}. "
            f"Give the output a name of its own, such as `{name}_next`.",
        )


def _check_memory(policy: Policy, offered: Tensors, outputs: Tensors) -> None:
    for name, kind in policy.memory.items():
        encoded = isinstance(kind, Bank) and kind.output in offered
        if encoded or isinstance(kind, Window):
            continue
        shape = (1, offered[name].shape[1]) if isinstance(kind, Bank) else kind.shape
        _expect("remember", outputs, kind.output, shape, f"the memory `{name}` takes")

        if isinstance(kind, Cache):
            require(
                torch.Size(shape).numel() * policy.max_memory_steps <= MAX_ELEMENTS,
                f"the cache `{name}` would pass 4 GiB with "
                f"{policy.max_memory_steps} rows. Lower the interface's max_steps.",
            )


def _expect(
    role: str, outputs: Tensors, name: str, shape: tuple[int, ...], origin: str
) -> None:
    require(
        name in outputs,
        f"`{role}` must return `{name}`, but returns {listed(outputs)}.",
    )
    require(
        outputs[name].shape == tuple(shape),
        f"`{name}` from `{role}` has the shape {list(outputs[name].shape)}, but "
        f"{origin} {list(shape)}.",
    )
