"""Avoids what some back end lacks or runs slowly.

OpenVINO refuses `Attention`, and leaves `RMSNormalization` and `Mish` to another
provider. The forms written here are those that back ends fuse again by themselves.
"""

import math

import numpy as np
from onnx import defs
from onnx_ir import DataType, Model, Node, Value

from tactus_policy.rewrites.editing import (
    Editor,
    attribute,
    is_float,
    operand,
    shape,
)

# A score that gives no weight, and can still be added to.
HIDDEN = -1e30
# The CUDA provider has no MaxPool or InstanceNormalization in later ones.
OPSET = 21
# Up to this one, later sets add only operators, attributes and element types.
LAST_ALIKE = 23
MOVES = ("Concat", "Reshape", "Squeeze", "Transpose", "Unsqueeze", "Slice", "Gather")


def lower_opset(model: Model) -> None:
    def is_known(node: Node) -> bool:
        known = defs.has(node.op_type, OPSET)
        return known and {*node.attributes} <= {
            *defs.get_schema(node.op_type, OPSET).attributes
        }

    standard = (node for node in model.graph.all_nodes() if not node.domain)
    if OPSET < model.opset_imports[""] <= LAST_ALIKE and all(map(is_known, standard)):
        model.opset_imports[""] = OPSET


def cast_first(node: Node) -> bool:
    """TensorRT can do nothing with bytes but cast them, so images are moved as floats."""
    pixels = node.inputs[0] if node.op_type == "Cast" else None
    move = pixels.producer() if pixels and pixels.dtype == DataType.UINT8 else None
    if not move or move.op_type not in MOVES:
        return False

    op = Editor(node)
    operands = [
        op.like(node, [value])[0] if value and value.dtype == DataType.UINT8 else value
        for value in move.inputs
    ]
    return op.finish(*op.like(move, operands))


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
    future = _future(op, node, scores) if attribute(node, "is_causal") else None

    sees = None
    if (mask := operand(node, 3)) is not None:
        if mask.dtype == DataType.BOOL:
            mask = op("Where", mask, 0.0, -math.inf)
        scores = op("Add", scores, op("Max", mask, HIDDEN))
        # A query that sees nothing gets zeros, where a softmax would give NaN.
        best = op(
            "ReduceMax", mask if future is None else op("Add", mask, future), [-1]
        )
        sees = op("Cast", op("Greater", best, -math.inf), to=DataType.FLOAT)

    scores = scores if future is None else op("Add", scores, future)
    mixed = op("MatMul", op("Softmax", scores, axis=-1), value)
    return op.finish(mixed if sees is None else op("Mul", mixed, sees))


def _future(op: Editor, node: Node, scores: Value) -> Value:
    """Hides from each query the keys that come after it."""
    queries, keys = (shape(each) for each in node.inputs[:2])
    if queries and keys:
        return op.value(np.triu(np.full((queries[2], keys[2]), -np.inf, np.float32), 1))
    hidden = op("Expand", -math.inf, op("Shape", scores, start=-2))
    return op("Trilu", hidden, np.array(1))


def wide_mask(node: Node) -> bool:
    """For an `Attention` that stays: ONNX Runtime wants a row of the mask for each query."""
    mask = operand(node, 3) if node.op_type == "Attention" else None
    if mask is None or ((source := mask.producer()) and source.op_type == "Expand"):
        return False

    op = Editor(node)
    rows = op("Shape", node.inputs[0], start=-2, end=-1)
    wide = op("Expand", mask, op("Concat", rows, [1], axis=0))
    return op.finish(*op.like(node, [*node.inputs[:3], wide, *node.inputs[4:]]))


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
