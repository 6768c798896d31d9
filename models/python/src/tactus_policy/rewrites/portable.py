"""Spells out operators that some back end lacks or runs slowly.

OpenVINO refuses `Attention`, and leaves `RMSNormalization` and `Mish` to another
provider. The forms written here are those that back ends fuse again by themselves.
"""

import math

import numpy as np
from onnx_ir import DataType, Node, Value

from tactus_policy.rewrites.editing import (
    Editor,
    attribute,
    is_float,
    operand,
    shape,
)

# A score that gives no weight, and can still be added to.
HIDDEN = -1e30


def attention(node: Node) -> bool:
    """As PyTorch's exporter writes it: [batch, heads, length, width], with no past."""
    if (
        node.op_type != "Attention"
        or any(node.inputs[4:])
        or attribute(node, "softcap")
    ):
        return False
    query, key, value = node.inputs[:3]
    if not (query and key and is_float(query) and query.shape and key.shape):
        return False
    if len(query.shape) != 4:
        return False
    heads, width, key_heads = query.shape[1], query.shape[3], key.shape[1]
    if not (
        isinstance(heads, int) and isinstance(width, int) and isinstance(key_heads, int)
    ):
        return False

    op = Editor(node)
    if key_heads != heads:
        shared = np.arange(heads) // (heads // key_heads)
        key, value = (op("Gather", each, shared, axis=1) for each in (key, value))
    scores = op("MatMul", query, op("Transpose", key, perm=[0, 1, 3, 2]))
    scores = op("Mul", scores, float(attribute(node, "scale", width**-0.5)))
    bias = _future(op, node, scores) if attribute(node, "is_causal") else None

    sees = None
    if (mask := operand(node, 3)) is not None:
        if mask.dtype == DataType.BOOL:
            mask = op("Where", mask, 0.0, -math.inf)
        bias = mask if bias is None else op("Add", mask, bias)
        # A query that sees nothing gets zeros, where a softmax would give NaN.
        sees = op("Greater", op("ReduceMax", bias, [-1]), -math.inf)
        bias, sees = op("Max", bias, HIDDEN), op("Cast", sees, to=DataType.FLOAT)

    scores = scores if bias is None else op("Add", scores, bias)
    mixed = op("MatMul", op("Softmax", scores, axis=-1), value)
    return op.finish(mixed if sees is None else op("Mul", mixed, sees))


def _future(op: Editor, node: Node, scores: Value) -> Value:
    """Hides from each query the keys that come after it."""
    queries, keys = (shape(each) for each in node.inputs[:2])
    if queries and keys:
        return op.value(np.triu(np.full((queries[2], keys[2]), -np.inf, np.float32), 1))
    hidden = op("Expand", -math.inf, op("Shape", scores, start=-2))
    return op("Trilu", hidden, np.array(1))


def rms_norm(node: Node) -> bool:
    if node.op_type != "RMSNormalization" or not is_float(x := node.inputs[0]):
        return False
    axis = attribute(node, "axis", -1)
    if axis >= 0:
        return False

    op = Editor(node)
    mean = op("ReduceMean", op("Pow", x, 2.0), list(range(axis, 0)))
    root = op("Sqrt", op("Add", mean, float(attribute(node, "epsilon", 1e-5))))
    return op.finish(op("Mul", op("Div", x, root), node.inputs[1]))


def mish(node: Node) -> bool:
    """tanh(softplus(x)) is 2 / (1 + sigmoid(-x)²) - 1, which needs no logarithm.

    OpenVINO would fuse the usual form into a Mish again, and fail to compile that.
    """
    if node.op_type != "Mish" or not is_float(x := node.inputs[0]):
        return False

    op = Editor(node)
    s = op("Sigmoid", op("Neg", x))
    gate = op("Sub", op("Div", 2.0, op("Add", op("Mul", s, s), 1.0)), 1.0)
    return op.finish(op("Mul", x, gate))
