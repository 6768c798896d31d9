"""Operations that we write differently from the exporter, to suit ONNX Runtime."""

from collections.abc import Callable
from typing import Any

import torch
from onnxscript import opset23

# Its annotations admit none of the Python constants that it accepts.
_op: Any = opset23


def _softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    # The exporter guards against overflow with two more operators. ONNX Runtime's
    # Softplus needs no guard.
    return _op.Softplus(x * beta) / beta


def _group_norm(
    x: Any,
    groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Any:
    # ONNX Runtime spells GroupNormalization out in some 25 operators, and takes the
    # variance as E[x²] - E[x]², which cancels.
    grouped = _op.Reshape(x, [0, groups, -1])
    one, zero = (_op.Constant(value_floats=[v] * groups) for v in (1.0, 0.0))
    normalised = _op.InstanceNormalization(grouped, one, zero, epsilon=eps)
    y = _op.Reshape(normalised, _op.Shape(x))

    channels = [-1] + [1] * (len(x.shape) - 2)
    if weight is not None:
        y = y * _op.Reshape(weight, channels)
    return y if bias is None else y + _op.Reshape(bias, channels)


TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.group_norm.default: _group_norm,
    torch.ops.aten.softplus.default: _softplus,
}
