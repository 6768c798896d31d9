"""`write_bundle`: from a policy's functions and an example to a verified folder."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from tactus_policy import bundle
from tactus_policy.export import reference
from tactus_policy.export.example import Example, Frames
from tactus_policy.export.function import Function
from tactus_policy.export.language import Language
from tactus_policy.export.limits import listed, require, whole
from tactus_policy.export.memory import Bank, Cache, Memory, steps_needed
from tactus_policy.export.modules import Borrowed
from tactus_policy.export.policy import Policy, summarisers
from tactus_policy.export.probe import probe
from tactus_policy.export.samplers import Sampler
from tactus_policy.interface import Interface, Observations

# Loading replays the reference, so it is no longer than it has to be.
STEPS_WITH_MEMORY = 16
PLANS = 4
# A sampler with more steps than this gets half the plans.
QUICK_SAMPLER = 10

Body = Callable[..., Any]


@dataclass(frozen=True)
class Report:
    """The reference episode's size, and how far the exported graphs were from it."""

    steps: int
    plans: int
    merges: int
    action_error: float  # in normalised units
    feature_error: float
    bytes: int  # of the whole bundle


def write_bundle(
    destination: str | os.PathLike[str],
    *,
    interface: Interface,
    example: Example | Observations,
    horizon: int,
    execute: int,
    sampler: Sampler,
    denoise: Body,
    encode: Body | None = None,
    remember: Body | None = None,
    condition: Body | None = None,
    time: Body | None = None,
    instruct: Body | None = None,
    memory: Mapping[str, Memory] | None = None,
    language: Language | None = None,
    stride: int = 1,
    past: int = 0,
    measures_time: bool | None = None,
    name: str | None = None,
    expected: Mapping[str, Tensor] | None = None,
    steps: int | None = None,
    plans: int | Sequence[int] | None = None,
    check: Callable[[Path], None] | None = None,
) -> Report:
    """Exports a policy to the folder `destination`, and checks it against PyTorch.

    Each function is a module or any callable. Its arguments are wired by name, and it
    returns a dict of named float32 tensors. `memory` maps an argument of `remember` to
    what fills it. Unless `measures_time` says otherwise, a policy with `remember` is
    taken to count its steps, and so may not pause for a plan.

    The reference episode has `steps` steps of `example`, which is repeated if it is
    shorter, and `plans` plans: a count, or the steps themselves. `expected` gives
    features [steps, ...] that were computed another way, such as by a training-time
    scan; the functions must match them. `check` sees the finished folder, and may raise.

    Raises `InputError` with the cause and the fix, and then leaves `destination` as it
    was. The modules run in evaluation mode, and are left as they were either way.
    """
    memory, expected = dict(memory or {}), expected or {}
    bodies = {
        "instruct": instruct,
        "encode": encode,
        "remember": remember,
        "time": time,
        "condition": condition,
    }
    if measures_time is None:
        measures_time = remember is not None
    policy = Policy(
        interface=interface,
        horizon=horizon,
        execute=execute,
        stride=stride,
        past=past,
        measures_time=measures_time,
        sampler=sampler,
        memory=memory,
        language=language,
        functions=_functions(bodies, denoise, sampler, memory),
    )
    frames = Frames.take(example, interface, _steps(policy, steps, plans, expected))
    plan_steps = _plan_steps(policy, plans, len(frames.state))

    destination = Path(destination)
    with (
        bundle.replacing(destination) as folder,
        Borrowed() as borrowed,
        torch.random.fork_rng(devices=[]),
        torch.no_grad(),
    ):
        probe(policy, frames, borrowed)
        graphs = _export(policy, folder)
        borrowed.rewind()
        found = reference.compute(
            policy, frames, graphs, plan_steps, expected, borrowed
        )
        del graphs

        if language:
            language.write(folder)
        manifest = {"name": name or destination.resolve().name, **policy.manifest()}
        instruction = frames.instruction if language else None
        bundle.finish(folder, manifest, found.tensors, instruction)
        if check:
            check(folder)

    return Report(
        steps=len(frames.state),
        plans=len(plan_steps),
        merges=found.merges,
        action_error=found.action_error,
        feature_error=found.feature_error,
        bytes=sum(file.stat().st_size for file in destination.iterdir()),
    )


def _functions(
    optional: Mapping[str, Body | None],
    denoise: Body,
    sampler: Sampler,
    memory: Mapping[str, Memory],
) -> dict[str, Function]:
    require(
        isinstance(sampler, Sampler),
        f"sampler is {sampler!r}; give Direct(), Euler(...), DDPM(...) or DDIM(...).",
    )
    for name, kind in memory.items():
        require(
            isinstance(kind, Memory),
            f"the memory `{name}` is {kind!r}; give a Carry, Cache, Window or Bank.",
        )

    functions = [Function(r, body) for r, body in optional.items() if body is not None]
    functions.append(Function("denoise", denoise, sampler.output))
    for name, role in summarisers(memory).items():
        bank = memory[name]
        assert isinstance(bank, Bank) and bank.summarise
        functions.append(Function(role, bank.summarise, "summary"))
    return {function.role: function for function in functions}


def _steps(
    policy: Policy,
    steps: int | None,
    plans: int | Sequence[int] | None,
    expected: Mapping[str, Tensor],
) -> int:
    most = policy.max_memory_steps
    needs = {
        name: min(steps_needed(kind), most) for name, kind in policy.memory.items()
    }
    if steps is None and expected:
        steps = len(next(iter(expected.values())))
    elif steps is None:
        asked = max(plans, default=0) + 1 if isinstance(plans, Sequence) else plans
        usual = STEPS_WITH_MEMORY if policy.memory else 1
        steps = min(max(usual, asked or PLANS, *needs.values()), most)

    whole("the number of steps in the reference", steps, 1, most)
    for name, need in needs.items():
        require(
            steps >= need or not isinstance(policy.memory[name], Bank),
            f"the reference has {steps} steps, which is too few to check how the bank "
            f"`{name}` forgets. Give it at least {need}.",
        )
    return steps


def _plan_steps(
    policy: Policy, plans: int | Sequence[int] | None, steps: int
) -> set[int]:
    if isinstance(plans, Sequence):
        require(plans, "plans is empty; give at least one step.")
        for step in plans:
            whole("a step in `plans`", step, 0, steps - 1)
        return set(plans)

    if plans is None:
        plans = PLANS if policy.sampler.steps <= QUICK_SAMPLER else PLANS // 2
    whole("plans", plans, 1, policy.max_memory_steps + PLANS)
    # Counted back from the end, so that one plan rests on the whole episode.
    return set(torch.linspace(steps - 1, 0, plans).round().long().tolist())


def _export(policy: Policy, folder: Path) -> dict[str, reference.Graph]:
    # The ONNX tools take seconds to import, which training need not pay.
    from tactus_policy import graphs
    from tactus_policy.export.session import Session

    caches = [name for name, kind in policy.memory.items() if isinstance(kind, Cache)]
    sessions: dict[str, reference.Graph] = {}
    for role, function in tqdm(policy.functions.items(), "exporting", disable=None):
        path = folder / f"{role}.onnx"
        graphs.write_graph(
            path,
            function.apply,
            function.modules,
            function.inputs,
            function.outputs,
            caches,
        )
        sessions[role] = Session(path)

        if role == "remember":
            unread = [n for n in policy.memory if n not in sessions[role].inputs]
            require(
                not unread,
                f"`remember` does not use the memory {listed(unread)}. Each key of "
                "`memory` must name an argument that its results depend on.",
            )
    return sessions
