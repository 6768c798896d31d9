"""Computes the reference episode in PyTorch, with the exported graphs alongside.

The graphs run on their own memory and results, as they will in the daemon, so what
passes here passes `tactus verify`.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor

from tactus_policy.bank import NO_MERGE
from tactus_policy.errors import InputError
from tactus_policy.export import samplers
from tactus_policy.export.example import Frames
from tactus_policy.export.function import IMAGE, Tensors, hidden_state
from tactus_policy.export.limits import listed, require
from tactus_policy.export.memory import Carry
from tactus_policy.export.modules import Borrowed
from tactus_policy.export.policy import Policy
from tactus_policy.export.rollout import Rollout

# The daemon's: absolute, and for actions in normalised units.
ACTION_TOLERANCE = 1e-4
FEATURE_TOLERANCE = 1e-3

_BRANCHES = (
    "A graph keeps the path that its first inputs took, so look for Python that depends "
    "on a tensor's values or a cache's length, and for state outside `memory`."
)
_ROUNDING = (
    "Each graph is close, so rounding is being magnified: look for very large values, "
    "a recurrence that does not settle, or a sampler without `clip`."
)


class Graph(Protocol):
    inputs: list[str]

    def __call__(self, offered: Tensors) -> Tensors: ...


@dataclass
class Reference:
    tensors: Tensors = field(default_factory=dict)
    merges: int = 0
    action_error: float = 0.0
    feature_error: float = 0.0


def compute(
    policy: Policy,
    frames: Frames,
    graphs: Mapping[str, Graph],
    plans: Collection[int],
    expected: Mapping[str, Tensor],
    borrowed: Borrowed,
) -> Reference:
    pair = _Pair(policy, frames, graphs, borrowed)
    steps = len(frames.state)
    features = _features(policy, graphs)
    given = _shaped(expected, features, steps)

    rows: defaultdict[str, list[Tensor]] = defaultdict(list)
    for step in range(steps):
        pair.advance()
        values = pair.features(features, {n: v[step] for n, v in given.items()})
        found = {f"feature.{name}": value for name, value in values.items()}
        found |= pair.banks()
        if step in plans:
            found |= pair.plan(values)
        for name, row in found.items():
            rows[name].append(row)

    pair.repeat_afresh()

    result = pair.result
    result.tensors = {name: torch.stack(column) for name, column in rows.items()}
    result.tensors["state"] = frames.state
    result.tensors |= {IMAGE + name: view for name, view in frames.images.items()}
    result.tensors |= {f"source.{name}": raw for name, raw in frames.sources.items()}
    if policy.language:
        result.tensors["tokens"] = policy.language.encode(frames.instruction)["tokens"]
    return result


class _Pair:
    """One episode twice over, in step: in PyTorch, and in the exported graphs."""

    def __init__(
        self,
        policy: Policy,
        frames: Frames,
        graphs: Mapping[str, Graph],
        borrowed: Borrowed,
    ) -> None:
        self.policy, self.graphs, self.borrowed = policy, graphs, borrowed
        self.result = Reference()
        # A carry shows in the next step's features. It may itself differ harmlessly, as
        # an angle does that has just wrapped round.
        self._carried = {
            m.output for m in policy.memory.values() if isinstance(m, Carry)
        }
        # PyTorch's outputs that the graphs have yet to match, and each role's last call.
        self._calls: deque[Tensors] = deque()
        self._last: dict[str, tuple[Tensors, Tensors]] = {}
        self.eager = Rollout(policy, frames, self._run_eager)
        self.exported = Rollout(policy, frames, self._run_exported)

    def advance(self) -> None:
        self.eager.advance()
        self.exported.advance(prefer=self.eager.merges)

    def features(self, names: Collection[str], given: Tensors) -> Tensors:
        values = {name: given.get(name, self.eager.values[name]) for name in names}
        for name, value in given.items():
            gap = _gap(self.eager.values[name], value)
            require(
                gap <= FEATURE_TOLERANCE,
                f"`{name}` is {gap:.2g} from `expected` at step {self.eager.step}, and "
                f"{FEATURE_TOLERANCE:g} is allowed. The functions do not compute, step "
                "by step, what the model does; or `expected` came from training mode.",
            )
        for name, value in values.items():
            self._compare_feature(name, self.exported.values[name], value)
        return values

    def banks(self) -> Tensors:
        found = {}
        for name, place in self.eager.merges.items():
            require(
                self.exported.merges[name] == place,
                f"the exported graphs merge another pair of `{name}` than PyTorch at "
                f"step {self.eager.step}. {_ROUNDING}",
            )
            self._compare_feature(name, self.exported.read[name], self.eager.read[name])
            self.result.merges += place != NO_MERGE
            found[f"bank.{name}"] = self.eager.read[name]
            found[f"merge.{name}"] = torch.tensor(place)
        return found

    def plan(self, features: Tensors) -> Tensors:
        policy, step = self.policy, self.eager.step
        chunk = self.eager.plan(features, seed=step)
        require(
            chunk.isfinite().all(),
            f"the sampler gave NaN or infinity at step {step}. Look at its settings.",
        )
        gap = self._compare(
            "actions", self.exported.plan({}, seed=step), chunk, ACTION_TOLERANCE
        )
        self.result.action_error = max(self.result.action_error, gap)

        actions = policy.interface.action.restore(chunk.double()).float()
        found = {"plan_step": torch.tensor(step), "actions": actions}
        if policy.sampler.draws:
            found["noise"] = samplers.noise(policy.sampler, policy.chunk_shape, step)
        return found

    def repeat_afresh(self) -> None:
        """What a module kept from step 0 is a constant in its graph, so the two agree."""
        if not self.borrowed.changed():
            return
        self.borrowed.rewind()
        for role, (offered, outputs) in self._last.items():
            self.policy.functions[role].repeat(offered, outputs, self.borrowed)

    def _run_eager(self, role: str, offered: Tensors, when: str) -> Tensors:
        outputs = self.policy.functions[role](offered, when)
        self._calls.append(outputs)
        self._last[role] = offered, outputs
        return outputs

    def _run_exported(self, role: str, offered: Tensors, when: str) -> Tensors:
        outputs = self.graphs[role](offered)
        for name, wanted in self._calls.popleft().items():
            gap = _gap(outputs[name], wanted)
            allowed = FEATURE_TOLERANCE * max(1.0, float(wanted.abs().max()))
            if name not in self._carried and not gap <= allowed:
                stateful = self.borrowed.changed()
                raise InputError(
                    f"the exported `{role}` differs from PyTorch on {when}: `{name}` is "
                    f"off by {gap:.2g}, and {allowed:.2g} is allowed. "
                    + (hidden_state(self.borrowed) if stateful else _BRANCHES)
                )
        return outputs

    def _compare_feature(self, name: str, ours: Tensor, wanted: Tensor) -> None:
        gap = self._compare(name, ours, wanted, FEATURE_TOLERANCE)
        self.result.feature_error = max(self.result.feature_error, gap)

    def _compare(self, name: str, ours: Tensor, wanted: Tensor, limit: float) -> float:
        gap = _gap(ours, wanted)
        require(
            gap <= limit,
            f"the exported graphs differ from PyTorch on step {self.eager.step}: "
            f"`{name}` is off by {gap:.2g}, and {limit:g} is allowed. {_ROUNDING}",
        )
        return gap


def _features(policy: Policy, graphs: Mapping[str, Graph]) -> Tensors:
    """The outputs that reach the planner, each with an example."""
    readers = [graphs[role] for role in ("condition", "denoise") if role in graphs]
    return {
        name: value
        for role in ("instruct", "encode", "remember")
        if role in graphs
        for name, value in policy.functions[role].outputs.items()
        if any(name in graph.inputs for graph in readers)
    }


def _shaped(expected: Mapping[str, Tensor], features: Tensors, steps: int) -> Tensors:
    shaped = {}
    for name, rows in expected.items():
        require(
            name in features,
            f"`expected` has `{name}`, but the features, which `condition` and "
            f"`denoise` read, are {listed(features)}.",
        )
        shape = steps, *features[name].shape
        require(
            len(rows) == steps and rows.numel() == torch.Size(shape).numel(),
            f"`expected` has `{name}` as {list(rows.shape)}; give {list(shape)}.",
        )
        shaped[name] = rows.detach().float().reshape(shape)
    return shaped


def _gap(ours: Tensor, wanted: Tensor) -> float:
    """NaN where either holds one, which fails every comparison."""
    if ours.shape != wanted.shape:
        return torch.inf
    return float((ours - wanted).abs().max())
