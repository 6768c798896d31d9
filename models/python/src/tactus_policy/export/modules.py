"""Borrows the user's modules: in evaluation mode meanwhile, and as they were afterwards."""

import copy
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from tactus_policy.export.limits import require

CONTAINERS = (dict, list, deque, set)
# PyTorch's own attributes, which are never a policy's state.
_BOOKKEEPING = {*vars(nn.Module()), "_flat_weights", "_flat_weight_refs"}


class _Saved:
    """One module's attributes, the items of those that hold items, and its buffers."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.attributes = dict(vars(module))
        self.items: dict[str, Any] = {
            name: copy.copy(value)
            for name, value in self.attributes.items()
            if isinstance(value, CONTAINERS)
        }
        self.tensors = {
            name: (value, value.detach().clone())
            for name, value in (self.attributes | module._buffers).items()
            if isinstance(value, Tensor)
        }

    def changed(self) -> list[str]:
        now = vars(self.module) | self.module._buffers
        before = self.attributes | self.items["_buffers"]
        names = [name for name in now if now[name] is not before.get(name)]
        names += [
            name
            for name, items in self.items.items()
            if name not in _BOOKKEEPING and not _same_items(before[name], items)
        ]
        names += [
            name for name, pair in self.tensors.items() if not pair[0].equal(pair[1])
        ]
        return [name for name in dict.fromkeys(names) if name not in _BOOKKEEPING]

    def restore(self) -> None:
        vars(self.module).clear()
        vars(self.module).update(self.attributes)
        for name, items in self.items.items():
            container = self.attributes[name]
            if not _same_items(container, items):
                container.clear()
                is_sequence = isinstance(container, list | deque)
                (container.extend if is_sequence else container.update)(items)
        for tensor, values in self.tensors.values():
            if not tensor.equal(values):
                tensor.detach().copy_(values)


def _same_items(one: Any, other: Any) -> bool:
    def identities(items: Any) -> list[int]:
        return list(map(id, items.values() if isinstance(items, dict) else items))

    return identities(one) == identities(other)


@contextmanager
def _before_reading_training(hook: Callable[[nn.Module], None]) -> Iterator[None]:
    """No forward hook sees `policy` in `lambda state: policy.act(state)`."""

    def read(module: nn.Module) -> Any:
        hook(module)
        return vars(module)["training"]

    def write(module: nn.Module, value: bool) -> None:
        vars(module)["training"] = value

    with mock.patch.object(nn.Module, "training", property(read, write), create=True):
        yield


class Borrowed:
    """A context that gives back every module it has met."""

    def __init__(self) -> None:
        self._saved: dict[int, _Saved] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for saved in self._saved.values():
            saved.restore()

    @contextmanager
    def meeting(self, function: object) -> Iterator[list[nn.Module]]:
        """Borrows the module behind `function`, and those that are used meanwhile.

        A module is used when it is called, or asked whether it is training.
        Yields a list that fills with the outermost of them.
        """
        outermost: list[nn.Module] = []
        met: set[int] = set()

        def meet(module: nn.Module, _: object = None) -> None:
            if id(module) not in met:
                outermost.append(module)
                met.update(map(id, module.modules()))
                self._borrow(module)

        owner = getattr(function, "__self__", function)
        if isinstance(owner, nn.Module):
            meet(owner)
        with register_module_forward_pre_hook(meet), _before_reading_training(meet):
            yield outermost

    def rewind(self) -> None:
        """Undoes what calls have done to the modules, and keeps them borrowed."""
        for saved in self._saved.values():
            saved.restore()
            saved.module.training = False

    def changed(self) -> list[str]:
        """Attributes that are no longer what they were, such as `Policy.hidden`."""
        return [
            f"{type(saved.module).__name__}.{name}"
            for saved in self._saved.values()
            for name in saved.changed()
        ]

    def _borrow(self, root: nn.Module) -> None:
        require(
            not any(isinstance(m, torch.jit.ScriptModule) for m in root.modules()),
            "the policy has a TorchScript module, which PyTorch's exporter cannot read. "
            "Give the module as it was before it was scripted or traced.",
        )
        for name, tensor in (*root.named_parameters(), *root.named_buffers()):
            where = f"{type(root).__name__}.{name}"
            require(
                tensor.device.type == "cpu",
                f"{where} is on {tensor.device}, and export runs on the CPU. "
                "Call `.cpu()` on the model first.",
            )
            require(
                tensor.dtype == torch.float32
                or not isinstance(tensor, nn.Parameter)
                or not tensor.is_floating_point(),
                f"{where} is {tensor.dtype}, and a bundle computes in float32. "
                "Call `.float()` on the model first.",
            )

        for module in root.modules():
            if id(module) not in self._saved:
                self._saved[id(module)] = _Saved(module)
                module.training = False
