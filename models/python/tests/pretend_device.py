"""A stand-in for a GPU: tensors that compute on the CPU, but refuse to mix with its.

They report PyTorch's `meta` device, the only other one that every build has.
"""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE, CPU = torch.device("meta"), torch.device("cpu")
aten = torch.ops.aten
COPIES = (aten.copy_, aten._to_copy)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        wrapper = cls._make_wrapper_subclass(
            cls,
            values.shape,
            strides=values.stride(),
            storage_offset=values.storage_offset(),
            dtype=values.dtype,
            device=DEVICE,
        )
        wrapper.held = values
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})

    def tolist(self):
        return self.held.tolist()


@contextmanager
def pretending():
    fused = "torch.optim.adam._device_dtype_check_for_fused"
    with _Operations(), _Literals(), patch(fused):
        yield


class _Operations(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})


class _Literals(TorchFunctionMode):
    """PyTorch drops the values of a literal that is made on the meta device."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if (
            function in (torch.tensor, torch.as_tensor)
            and kwargs.get("device") == DEVICE
        ):
            return function(*args, **kwargs | {"device": CPU}).to(DEVICE)
        if function is torch.Tensor.new_tensor and args[0].device == DEVICE:
            return args[0].held.new_tensor(*args[1:], **kwargs).to(DEVICE)
        if function is torch.Tensor.__setitem__ and isinstance(args[2], int | float):
            args = (*args[:2], torch.tensor(args[2], dtype=args[0].dtype))
        return function(*args, **kwargs)


def _run(operation, args, kwargs):
    tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
    there = {id(t.held): t for t in tensors if isinstance(t, Elsewhere)}
    # As with CUDA, a scalar or an index may be on the CPU.
    packet = operation.overloadpacket
    operands = [args[0], *args[2:3]] if packet in INDEXING else tensors
    here = [t for t in operands if not isinstance(t, Elsewhere) and t.dim()]
    if there and here and packet not in COPIES:
        raise RuntimeError(f"{operation} mixes devices")

    stays = bool(there)
    if packet is aten.copy_:
        stays = isinstance(args[0], Elsewhere)
    if kwargs.get("device") is not None:
        stays, kwargs = kwargs["device"] == DEVICE, kwargs | {"device": CPU}

    def wrap(value):
        if not stays or not isinstance(value, torch.Tensor):
            return value
        return there[id(value)] if id(value) in there else Elsewhere(value)

    args, kwargs = tree_map(lambda t: getattr(t, "held", t), (args, kwargs))
    return tree_map(wrap, operation(*args, **kwargs))
