"""Turns convolutions into matrix products, whose weights a back end packs at load."""

from dataclasses import dataclass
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
)

# With fewer weights, gathering the windows costs more than the product saves.
FROM_WEIGHTS = 1 << 15
# With more positions, the weights are used often enough as they are.
UP_TO_POSITIONS = 256


@dataclass(frozen=True)
class _Convolution:
    """A dense one with fixed shapes and weights."""

    x: Value
    sides: tuple[int, ...]  # of x
    result: tuple[int, ...]
    weights: Array
    bias: Value | None
    strides: tuple[int, ...]
    pads: tuple[int, ...]

    @classmethod
    def of(cls, node: Node, operator: str, axes: int) -> Self | None:
        if node.op_type != operator:
            return None
        x, weights = node.inputs[0], constant(node.inputs[1])
        sides, result = shape(x), shape(node.outputs[0])
        plain = (
            attribute(node, "group", 1) == 1
            and attribute(node, "auto_pad", "NOTSET") == "NOTSET"
            and set(attribute(node, "dilations", [1])) == {1}
            and "output_shape" not in node.attributes
        )
        if not (plain and x and sides and result and is_float(x)):
            return None
        if weights is None or len(sides) != 2 + axes:
            return None
        strides = tuple(attribute(node, "strides", [1] * axes))
        pads = tuple(attribute(node, "pads", [0] * 2 * axes))
        return cls(x, sides, result, weights, operand(node, 2), strides, pads)

    def is_short(self) -> bool:
        return self.weights.size >= FROM_WEIGHTS and self.result[2] <= UP_TO_POSITIONS

    def finish(self, op: Editor, rows: Value) -> bool:
        """`rows` has one for each position of the result, without the bias."""
        if self.bias is not None:
            rows = op("Add", rows, self.bias)
        batch, channels, *places = self.result
        last = len(self.result) - 1
        channels_last = op("Reshape", rows, [batch, *places, channels])
        return op.finish(
            op("Transpose", channels_last, perm=[0, last, *range(1, last)])
        )

    def gather(self, op: Editor, rows: Value, places: Array, count: int) -> Value:
        """`rows` [batch, count, channels] at `places`, and zeros for places outside."""
        outside = (places < 0) | (places >= count)
        if outside.any():
            rows = op("Pad", rows, [0, 0, 0, 0, 1, 0])
        return op("Gather", rows, np.where(outside, count, places), axis=1)


def patches(node: Node) -> bool:
    """A 2-D convolution whose windows tile the image, as in a vision transformer."""
    conv = _Convolution.of(node, "Conv", 2)
    if not conv or any(conv.pads) or conv.strides != conv.weights.shape[2:]:
        return False
    if conv.weights.size < FROM_WEIGHTS:
        return False
    batch, channels, height, width = conv.sides
    _, outputs, down, across = conv.result
    tall, wide = conv.strides
    if tall * wide == 1 or (height, width) != (down * tall, across * wide):
        return False

    op = Editor(node)
    pixels = op("Transpose", conv.x, perm=[0, 2, 3, 1])
    tiles = op("Reshape", pixels, [batch * down, tall, across, wide * channels])
    tiles = op("Transpose", tiles, perm=[0, 2, 1, 3])
    rows = op("Reshape", tiles, [batch * down * across, tall * wide * channels])
    weights = conv.weights.transpose(2, 3, 1, 0).reshape(-1, outputs)
    return conv.finish(op, op("MatMul", rows, weights))


def short(node: Node) -> bool:
    """A 1-D convolution over few positions, as in a UNet over a chunk of actions."""
    conv = _Convolution.of(node, "Conv", 1)
    if not conv or not conv.is_short():
        return False
    (batch, channels, length), (_, outputs, positions) = conv.sides, conv.result
    taps = np.arange(conv.weights.shape[2]) - conv.pads[0]
    places = np.arange(positions)[:, None] * conv.strides[0] + taps
    # A tap that only ever meets padding needs no weights.
    used = ((places >= 0) & (places < length)).any(0)

    op = Editor(node)
    rows = op("Transpose", conv.x, perm=[0, 2, 1])
    if not np.array_equal(places[:, used], np.arange(length)[:, None]):
        rows = conv.gather(op, rows, places[:, used], length)
    rows = op("Reshape", rows, [batch * positions, int(used.sum()) * channels])
    weights = conv.weights.transpose(2, 1, 0)[used].reshape(-1, outputs)
    return conv.finish(op, op("MatMul", rows, weights))


def short_transposed(node: Node) -> bool:
    """Each position gives a row for each tap, and each result adds those that reach it."""
    conv = _Convolution.of(node, "ConvTranspose", 1)
    if not conv or not conv.is_short():
        return False
    (batch, channels, length), (_, outputs, positions) = conv.sides, conv.result
    kernel, stride = conv.weights.shape[2], conv.strides[0]

    last_source, first_tap = np.divmod(np.arange(positions) + conv.pads[0], stride)
    back = np.arange(-(-kernel // stride))
    sources, taps = last_source[:, None] - back, first_tap[:, None] + back * stride
    places = np.where(taps < kernel, sources * kernel + taps, -1)

    op = Editor(node)
    rows = op("Reshape", op("Transpose", conv.x, perm=[0, 2, 1]), [-1, channels])
    given = op("MatMul", rows, conv.weights.transpose(0, 2, 1).reshape(channels, -1))
    given = op("Reshape", given, [batch, length * kernel, outputs])
    reaching = conv.gather(op, given, places, length * kernel)
    return conv.finish(op, op("ReduceSum", reaching, [2], keepdims=0))
