"""Has a graph's large products with fixed weights compute in 8-bit integers.

Activations get their scale on each run, so nothing is clipped on a scene that
calibration did not show. Calibration decides the rest, product by product: half of the
channels' unequal ranges moves into the weights (SmoothQuant), and it shows whether each row
needs a scale of its own, and whether the product must stay in float32.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
import onnx_ir
from onnx_ir import Node

from tactus_policy.rewrites.editing import Array, Editor
from tactus_policy.rewrites.products import Linear

DOMAIN, PRODUCT = "com.microsoft", "DynamicQuantizeMatMul"
FROM_WEIGHTS = 4096
LEVELS = 255
# The noise that one product may add to a row of its result, as a share of that row.
NOISE = 0.03
# Rows get scales of their own where one for all would add this many times the noise.
BY_ROW_FROM = 1.3
ROWS_FROM_EACH_RUN = 16
TINY = 1e-12

# From a model to its outputs, by name, for each of the calibration's inputs.
Probe = Callable[[onnx_ir.Model], Iterable[dict[str, Array]]]


@dataclass
class _Seen:
    """Of one product's input: each channel's extremes in each run, and some rows."""

    lowest: list[Array] = field(default_factory=list)
    highest: list[Array] = field(default_factory=list)
    rows: list[Array] = field(default_factory=list)
    has_many_rows: bool = False

    def add(self, values: Array, generator: np.random.Generator) -> None:
        rows = values.reshape(-1, values.shape[-1])
        self.has_many_rows = len(rows) > 1
        self.lowest.append(rows.min(0, initial=0))
        self.highest.append(rows.max(0, initial=0))
        self.rows.append(rows[generator.permutation(len(rows))[:ROWS_FROM_EACH_RUN]])


@dataclass(frozen=True)
class _Choice:
    by_row: bool
    divisors: Array  # by channel


def quantise(model: onnx_ir.Model, probe: Probe) -> int:
    """Returns how many products were converted."""
    inputs = {
        node: product.x
        for node in model.graph
        if (product := Linear.ending_at(node)) and product.weights.size >= FROM_WEIGHTS
    }
    if not inputs:
        return 0
    names = {node: value.name or "" for node, value in inputs.items()}
    seen = {name: _Seen() for name in names.values()}

    generator, own = np.random.default_rng(0), list(model.graph.outputs)
    model.graph.outputs.extend(
        v for v in dict.fromkeys(inputs.values()) if v not in own
    )
    for outputs in probe(model):
        for name, values in seen.items():
            values.add(outputs[name], generator)
    del model.graph.outputs[len(own) :]

    model.opset_imports[DOMAIN] = 1
    converted = sum(_convert(node, seen[name]) for node, name in names.items())
    pass_on_nan(model.graph)
    return converted


def pass_on_nan(graph: onnx_ir.Graph) -> None:
    """Quantising turns NaN and infinity into numbers, on which an arm would move.

    So if any product reads one, every output becomes NaN.
    """
    read = [node.inputs[0] for node in graph if node.op_type == PRODUCT]
    if not read:
        return
    op = Editor(graph[-1])
    sums = [op("ReduceSum", values, keepdims=0) for values in read]
    zero = op("Mul", op("Sum", *sums), 0.0)
    for index, old in enumerate(list(graph.outputs)):
        graph.outputs[index] = new = op("Add", old, zero)
        old.name, new.name = new.name, old.name
        new.type, new.shape = old.type, old.shape


def _convert(node: Node, seen: _Seen) -> bool:
    product = Linear.of(node)
    assert product is not None
    choice = _choose(product.weights, seen)
    if choice is None:
        return False

    op = Editor(node)
    x = op("Mul", product.x, 1 / choice.divisors)
    weights = _rounded(product.weights * choice.divisors[:, None])

    def multiply(*operands: onnx_ir.Value | Array | None) -> onnx_ir.Value:
        return op(f"{DOMAIN}::{PRODUCT}", *operands)

    if not choice.by_row:
        bias = product.bias
        bias = None if bias is None else np.broadcast_to(bias, weights[1].shape)
        return op.finish(multiply(x, *weights, bias))
    largest = op(
        "Max", op("ReduceMax", x, [-1]), op("Neg", op("ReduceMin", x, [-1])), TINY
    )
    result = op("Mul", multiply(op("Div", x, largest), *weights), largest)
    return op.finish(product.add_bias(op, result))


def _rounded(weights: Array) -> tuple[Array, Array, Array]:
    """Signed, since ONNX Runtime multiplies only those with VNNI."""
    step = _step(weights, weights, 0)
    zero = np.rint(-weights.min(0, initial=0) / step)
    levels = np.clip(np.rint(weights / step) + zero, 0, LEVELS)
    return (levels - 128).astype(np.int8), step, (zero - 128).astype(np.int8)


def _step(lowest: Array, highest: Array, axis: int | None = None) -> Array:
    """Of a scale that spans both and zero."""
    span = highest.max(axis, initial=0) - lowest.min(axis, initial=0)
    step: Array = np.maximum(span, TINY) / LEVELS
    return step


def _choose(weights: Array, seen: _Seen) -> _Choice | None:
    """None if the product must stay in float32. Rounding by a step adds step² / 12."""
    rows = np.concatenate(seen.rows)
    lowest, highest = np.stack(seen.lowest), np.stack(seen.highest)

    # Floors keep a channel that was quiet in calibration from being magnified.
    ranges = np.maximum(-lowest, highest).max(0)
    ranges = np.maximum(ranges, np.median(ranges) / 2 + TINY)
    gains = np.square(weights).sum(1)
    sizes = np.sqrt(np.maximum(gains, gains.mean() / 16 + TINY))
    divisors = np.sqrt(ranges / sizes).astype(np.float32)

    scaled, moved = rows / divisors, weights * divisors[:, None]
    from_weights = np.square(scaled).sum(1) * np.square(_step(moved, moved, 0)).sum()
    signal = np.square(rows @ weights).sum(1)
    signal = np.maximum(signal, signal.mean() / 100 + TINY)

    def noise(squared_steps: Array) -> float:
        power = squared_steps * np.square(moved).sum() + from_weights
        return float(np.sqrt(np.mean(power / 12 / signal)))

    # The worst run counts: a vision transformer has huge tokens on some pictures only.
    as_one = noise(np.square(_step(lowest / divisors, highest / divisors, 1).max()))
    largest = np.abs(scaled).max(1, keepdims=True) + TINY
    by_row = noise(np.square(largest[:, 0] * _step(scaled / largest, scaled / largest)))

    apart = seen.has_many_rows and as_one > min(NOISE, BY_ROW_FROM * by_row)
    return (
        _Choice(apart, divisors)
        if (by_row if seen.has_many_rows else as_one) <= NOISE
        else None
    )
