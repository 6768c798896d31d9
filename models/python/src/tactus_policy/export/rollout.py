"""Runs a policy's graphs in the daemon's order, keeping memory as the daemon does."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor

from tactus_policy.bank import NEAR_TIE, NO_MERGE, TokenBank
from tactus_policy.export.example import Frames
from tactus_policy.export.function import IMAGE, Tensors
from tactus_policy.export.limits import listed, require
from tactus_policy.export.memory import Bank, Cache, Carry, Window
from tactus_policy.export.policy import Policy, summarisers
from tactus_policy.export.samplers import Noise, Sampler

# From a role, all that its graph may read, and words for the moment, to its outputs.
Run = Callable[[str, Tensors, str], Tensors]


class Rollout:
    def __init__(
        self, policy: Policy, frames: Frames, run: Run, near_tie: float = NEAR_TIE
    ) -> None:
        self._near_tie = near_tie
        self.policy, self.frames, self._run = policy, frames, run
        self.step = -1
        # Of the latest step: the outputs so far, memory as it was read, and the merges.
        self.values: Tensors = {}
        self.read: Tensors = {}
        self.merges: dict[str, int] = {}

        self._observation: Tensors = {}
        self._held: Tensors = {}
        self._banks: dict[str, TokenBank] = {}
        self._instructed: Tensors = {}
        if policy.language:
            tokens = policy.language.encode(frames.instruction)
            self._instructed = run("instruct", tokens, "the instruction")

    def advance(self, prefer: Mapping[str, int] | None = None) -> None:
        """One step of memory. In a near-tie, a bank merges the pair in `prefer`."""
        self.step += 1
        row = slice(self.step, self.step + 1)
        # In float64, as the daemon does it: a small scale magnifies the rounding.
        state = self.policy.interface.state.normalise(self.frames.state[row].double())
        self._observation = {
            **{IMAGE + name: view[row] for name, view in self.frames.images.items()},
            "state": state.float(),
        }

        self.values = dict(self._instructed)
        self.values |= self._call("encode", self._observation | self.values)
        self.read = self._read()
        self.values |= self._call("remember", self.values | self.read)
        self._write(prefer or {})

    def plan(
        self,
        features: Tensors,
        seed: int,
        sampler: Sampler | None = None,
        first_draw: Tensor | None = None,
    ) -> Tensor:
        """The latest step's chunk [horizon, joints], normalised."""
        sampler = sampler or self.policy.sampler
        known = self._observation | self.values | features
        known |= self._call("condition", known)

        def denoise(noisy: Tensors) -> Tensor:
            at = f", time {float(noisy['time']):g}" if noisy else ""
            timed = self._call("time", {"time": noisy["time"]}, at) if noisy else {}
            return self._call("denoise", noisy | known | timed, at)[sampler.output]

        chunk = sampler.sample(
            denoise, Noise(self.policy.chunk_shape, seed, first_draw)
        )
        return chunk[0, self.policy.past :]

    def _call(self, role: str, offered: Tensors, detail: str = "") -> Tensors:
        if role not in self.policy.functions:
            return {}
        return self._run(role, offered, f"step {self.step}{detail}")

    def _read(self) -> Tensors:
        read = {}
        for name, kind in self.policy.memory.items():
            if self.step == 0:
                self._start(name)
            if isinstance(kind, Bank):
                read[name], read[f"{name}.mask"] = self._banks[name].read()
                continue
            if isinstance(kind, Window):
                rows = self._held[name][1:], self.values[kind.output]
                self._held[name] = torch.cat(rows)
            read[name] = self._held[name]
        return read

    def _write(self, prefer: Mapping[str, int]) -> None:
        for name, kind in self.policy.memory.items():
            output = self.values[kind.output]
            if isinstance(kind, Carry):
                self._held[name] = output
            elif isinstance(kind, Cache):
                self._held[name] = torch.cat([self._held[name], output])
            elif isinstance(kind, Bank):
                place = prefer.get(name, NO_MERGE)
                self.merges[name] = self._banks[name].insert(output, place)

    def _start(self, name: str) -> None:
        kind = self.policy.memory[name]
        if isinstance(kind, Carry):
            self._held[name] = torch.zeros(kind.shape)
        elif isinstance(kind, Cache):
            self._held[name] = torch.zeros(0, *kind.shape[1:])
        elif isinstance(kind, Window):
            self._held[name] = self._token(name).expand(kind.length, -1)
        else:
            encoded = kind.output in self.values or not kind.width
            width = self._token(name).shape[1] if encoded else kind.width or 0
            role = summarisers(self.policy.memory).get(name)
            summarise = partial(self._summarise, role) if role else None
            sizes = kind.short, kind.long, kind.group
            self._banks[name] = TokenBank(
                width, *sizes, summarise, near_tie=self._near_tie
            )

    def _summarise(self, role: str, tokens: Tensor) -> Tensor:
        return self._call(role, {"tokens": tokens})["summary"]

    def _token(self, name: str) -> Tensor:
        kind = self.policy.memory[name]
        encoded = [key for key in self.values if key not in self._instructed]
        later = " If `remember` gives it, set the bank's `width`."
        require(
            kind.output in encoded,
            f"the memory `{name}` holds `{kind.output}`, but `encode` gives "
            f"{listed(encoded)}.{later if isinstance(kind, Bank) else ''}",
        )
        token = self.values[kind.output]
        require(
            token.ndim == 2 and len(token) == 1,
            f"`{kind.output}` has the shape {list(token.shape)}, and the memory "
            f"`{name}` holds tokens [1, width]. Flatten it.",
        )
        return token
