"""Products with fixed weights, and the scales that fold into them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from onnx_ir import Node, Value

from tactus_policy.rewrites.editing import (
    Array,
    Editor,
    attribute,
    constant,
    is_float,
    operand,
    shape,
    sole_reader,
)

MOVES = ("Reshape", "Squeeze", "Unsqueeze", "Transpose")


@dataclass(frozen=True)
class Linear:
    """x @ weights + bias, as a Gemm, a MatMul, or a MatMul and an Add."""

    x: Value
    weights: Array  # [inputs, outputs]
    bias: Array | None
    # Nothing else reads the weights, so changing them does not keep a second copy.
    owns_weights: bool

    @classmethod
    def of(cls, node: Node | None) -> Self | None:
        """The product whose last node this is."""
        if node and node.op_type == "Add" and (parts := _with_constant(node)):
            product = sole_reader(parts[0]) and cls.of(parts[0].producer())
            if product and product.bias is None and product.is_per_output(parts[1]):
                return replace(product, bias=parts[1])
        if not node or node.op_type not in ("MatMul", "Gemm"):
            return None

        x, held = node.inputs[:2]
        weights, bias = constant(held), constant(operand(node, 2))
        plain = (
            not attribute(node, "transA")
            and attribute(node, "alpha", 1) == attribute(node, "beta", 1) == 1
            and (bias is not None or operand(node, 2) is None)
        )
        if not (plain and x and held and is_float(x)):
            return None
        if weights is None or weights.ndim != 2:
            return None
        weights = weights.T if attribute(node, "transB") else weights
        product = cls(x, weights, bias, len(held.uses()) == 1)
        return product if bias is None or product.is_per_output(bias) else None

    @classmethod
    def ending_at(cls, node: Node) -> Self | None:
        """As `of`, but None for a MatMul whose bias is still to come."""
        reader = sole_reader(node.outputs[0])
        biased = reader and reader.op_type == "Add" and cls.of(reader)
        return None if biased else cls.of(node)

    def is_per_output(self, values: Array) -> bool:
        return values.shape in ((), (1,), self.weights.shape[1:])

    def add_bias(self, op: Editor, product: Value) -> Value:
        return product if self.bias is None else op("Add", product, self.bias)

    def write(self, op: Editor) -> bool:
        return op.finish(self.add_bias(op, op("MatMul", self.x, self.weights)))


def _with_constant(node: Node) -> tuple[Value, Array] | None:
    """The operands of x + c, c + x, x * c, c * x or x / c."""
    if node.op_type not in ("Add", "Mul", "Div"):
        return None
    first, second = node.inputs
    if node.op_type in ("Add", "Mul") and constant(second) is None:
        first, second = second, first
    fixed = constant(second)
    if first is None or fixed is None or shape(first) != shape(node.outputs[0]):
        return None
    usable = np.isfinite(fixed).all() and (node.op_type != "Div" or fixed.all())
    return (first, fixed) if usable and shape(first) is not None else None


def fold_after(node: Node) -> bool:
    """A scale for each output, such as a vision transformer's layer scale."""
    parts = _with_constant(node) if node.op_type == "Mul" else None
    if not parts or not sole_reader(parts[0]):
        return False
    product, scale = Linear.of(parts[0].producer()), np.squeeze(parts[1])
    if not product or not product.owns_weights or not product.is_per_output(scale):
        return False
    if scale.ndim and parts[1].shape[-1] != len(scale):
        return False

    bias = None if product.bias is None else product.bias * scale
    return replace(product, weights=product.weights * scale, bias=bias).write(
        Editor(node)
    )


def fold_before(node: Node) -> bool:
    """A scale that is the same for every row, such as that of pixel normalisation.

    It may lie before reshapes and transposes. An offset stays: it would cancel in the bias,
    and the mean of pixels alone makes a vision transformer's rounding five times as large.
    """
    product = Linear.ending_at(node)
    if not product or not product.owns_weights:
        return False
    moves, value = [], product.x
    while sole_reader(value) and (source := value.producer()):
        if source.op_type not in MOVES:
            break
        moves.append(source)
        value = source.inputs[0] or value
    else:
        return False

    parts = _with_constant(source) if source.op_type != "Add" else None
    if not parts or (row := _as_row(parts[1], value, moves[::-1])) is None:
        return False
    # A norm's scale costs nothing, and back ends know the norm by it.
    if (before := parts[0].producer()) and before.op_type == "Div":
        return False
    reader = moves[-1] if moves else sole_reader(value)
    assert reader is not None
    reader.replace_input_with(0, parts[0])

    weights = product.weights * (row if source.op_type == "Mul" else 1 / row)[:, None]
    op = Editor(node)
    op.discard(source)
    x = product.x if moves else parts[0]
    return Linear(x, weights, product.bias, True).write(op)


def _as_row(values: Array, at: Value, moves: list[Node]) -> Array | None:
    """`values`, spread over `at` and moved, if all rows are then the same."""
    values = np.broadcast_to(values, shape(at) or ())
    for move in moves:
        if (sides := shape(move.outputs[0])) is None:
            return None
        turns = move.op_type == "Transpose"
        values = (
            values.transpose(attribute(move, "perm"))
            if turns
            else values.reshape(sides)
        )
    if not values.size:
        return None
    rows = values.reshape(-1, values.shape[-1])
    return rows[0] if (rows == rows[0]).all() else None
