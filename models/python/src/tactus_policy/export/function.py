"""One of the user's functions, wired by the names of its arguments."""

import difflib
import inspect
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from tactus_policy.errors import InputError
from tactus_policy.export.limits import MAX_ELEMENTS, listed, require
from tactus_policy.export.modules import Borrowed

Tensors = dict[str, Tensor]
IMAGE = "image."


class Function:
    """Takes and gives tensors by the names that they have in the bundle."""

    def __init__(
        self, role: str, body: Callable[..., Any], sole_output: str | None = None
    ) -> None:
        require(
            callable(body),
            f"`{role}` is {type(body).__name__}; give a module or a function.",
        )
        self.role = role
        self.body = body
        self.sole_output = sole_output
        # These are known after `probe`.
        self.inputs: Tensors = {}
        self.outputs: Tensors = {}
        self.modules: list[nn.Module] = []
        self._arguments: dict[str, str] = {}
        self._images: list[str] = []
        self._positional: list[str] = []

    def probe(self, offered: Tensors, borrowed: Borrowed) -> Tensors:
        """The first call: wires the arguments, and refuses a function that is not pure."""
        self._wire(offered)
        with borrowed.meeting(self.body) as self.modules:
            self.outputs = self(offered, "its first call")

        self.repeat(offered, self.outputs, borrowed)
        return self.outputs

    def repeat(self, offered: Tensors, before: Tensors, borrowed: Borrowed) -> None:
        """Refuses a function that gives other outputs than `before` for the same inputs."""
        random_state = torch.get_rng_state()
        again = self(offered, "a repeated call")
        drew = not random_state.equal(torch.get_rng_state())
        for name, first in before.items():
            if not torch.allclose(first, again[name], rtol=1e-5, atol=1e-6):
                raise InputError(
                    f"`{self.role}` gave another `{name}` when called again with the "
                    f"same inputs. {_RANDOM if drew else hidden_state(borrowed)}"
                )

    def __call__(self, offered: Tensors, when: str) -> Tensors:
        # Copies both ways, since the function may write to its inputs or reuse a buffer.
        inputs = {name: offered[name].clone() for name in self.inputs}
        try:
            result = self.apply(inputs)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"`{self.role}` failed on {when}: {type(error).__name__}: {error}\n"
                f"It was given {described(inputs)}."
            ) from error

        self._check(result, when)
        return {name: value.clone() for name, value in result.items()}

    def apply(self, inputs: Tensors) -> Any:
        """The bare call, which is what gets traced."""
        named: dict[str, Any] = {key: inputs[n] for key, n in self._arguments.items()}
        if self._images:
            named["images"] = {n.removeprefix(IMAGE): inputs[n] for n in self._images}
        result = self.body(*[named.pop(key) for key in self._positional], **named)
        bare = self.sole_output and isinstance(result, Tensor)
        return {self.sole_output: result} if bare else result

    def _wire(self, offered: Tensors) -> None:
        spelt = {re.sub(r"\W", "_", name): name for name in offered}
        images = [name for name in offered if name.startswith(IMAGE)]
        body = self.body.forward if isinstance(self.body, nn.Module) else self.body

        for key, parameter in inspect.signature(body).parameters.items():
            require(
                parameter.kind is not parameter.VAR_POSITIONAL,
                f"`{self.role}` takes `*{key}`, and arguments are wired by name. If it is "
                "a compiled or wrapped module, give the one inside; otherwise wrap the "
                "call in a function that names its arguments.",
            )
            if parameter.kind is parameter.VAR_KEYWORD:
                taken = {*self._arguments.values(), *self._images}
                self._arguments |= {n: n for n in offered if n not in taken}
            elif key in spelt:
                self._arguments[key] = spelt[key]
            elif key == "images" and images:
                self._images = images
            elif parameter.default is parameter.empty:
                known = [*(["images"] if images else []), *spelt]
                raise InputError(self._unknown_argument(key, known))
            else:
                continue
            if parameter.kind is parameter.POSITIONAL_ONLY:
                self._positional.append(key)

        wired = {*self._arguments.values(), *self._images}
        self.inputs = {name: offered[name] for name in offered if name in wired}

    def _unknown_argument(self, key: str, known: Collection[str]) -> str:
        close = difflib.get_close_matches(key, known, n=1)
        return (
            f"`{self.role}` has an argument `{key}`, and nothing has that name. "
            f"Arguments are wired by name, and it can read {listed(known)}. "
            + (f"Did you mean `{close[0]}`?" if close else _RENAME)
            + (f" {_HINTS[self.role]}" if self.role in _HINTS else "")
        )

    def _check(self, result: Any, when: str) -> None:
        require(
            isinstance(result, Mapping)
            and result
            and all(isinstance(name, str) and name for name in result),
            f"`{self.role}` returned {type(result).__name__}; return a dict of named "
            f'tensors, such as {{"{self.sole_output or "z"}": tensor}}.',
        )
        for name, value in result.items():
            self._check_tensor(f"`{name}` from `{self.role}`", value, when)

        if self.outputs and _shapes(result) != _shapes(self.outputs):
            raise InputError(
                f"`{self.role}` gave {described(result)} on {when}, but "
                f"{described(self.outputs)} at first. Names and shapes must stay the same."
            )

    def _check_tensor(self, what: str, value: Any, when: str) -> None:
        require(
            isinstance(value, Tensor),
            f"{what} is {type(value).__name__}; return a tensor.",
        )
        require(
            value.dtype == torch.float32,
            f"{what} is {value.dtype}; a bundle holds float32, so call `.float()` on it.",
        )
        require(
            1 <= value.numel() <= MAX_ELEMENTS,
            f"{what} has the shape {list(value.shape)}; it needs from 1 to 2^30 values.",
        )
        require(
            value.isfinite().all(),
            f"{what} holds NaN or infinity on {when}. Look at the weights, and for a "
            "division by zero or a softmax over nothing, as when memory is still empty.",
        )


_RENAME = "Rename it, or wrap the call in a function that has the right names."
_HINTS = {
    "remember": "The observation reaches `remember` through the outputs of `encode`, "
    "and its own past through the keys of `memory`.",
}
_RANDOM = (
    "It draws random numbers. Call `.eval()` on the model to turn dropout off, and take "
    "noise from the sampler's `x`."
)


def hidden_state(borrowed: Borrowed) -> str:
    changed = borrowed.changed()
    where = listed(changed) if changed else "a Python variable"
    return (
        f"It seems to keep state in {where}, which a graph cannot. Take that state as an "
        "argument of `remember`, return its next value, and join the two with a `Carry`."
    )


def described(tensors: Mapping[str, Tensor]) -> str:
    parts = (
        f"`{name}` {str(value.dtype).removeprefix('torch.')} {list(value.shape)}"
        for name, value in tensors.items()
    )
    return ", ".join(parts) or "nothing"


def _shapes(tensors: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in tensors.items()}
