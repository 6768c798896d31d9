"""Joins and drops operators that only move values. Small graphs are mostly those."""

from onnx_ir import Node, Value

from tactus_policy.rewrites.editing import Editor, attribute, shape, sole_reader

RESHAPES = ("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity")
# They treat each value alike wherever it lies.
ELEMENTWISE = ("Relu", "Sigmoid", "Tanh", "Gelu")


def join_transposes(node: Node) -> bool:
    """Two in a row, or with only an activation between them."""
    if not (outer := _permutation(node)):
        return False
    before = _producer(node.inputs[0])
    between = before if before and before.op_type in ELEMENTWISE else None
    if between:
        before = sole_reader(between.outputs[0]) and _producer(between.inputs[0])
    if not before or not (inner := _permutation(before)):
        return False

    op, x = Editor(node), before.inputs[0]
    if between:
        (x,) = op.like(between, [x])
    joined = [inner[axis] for axis in outer]
    assert x is not None
    return op.finish(x if joined == sorted(joined) else op("Transpose", x, perm=joined))


def join_reshapes(node: Node) -> bool:
    result = node.outputs[0]
    if not _keeps_order(node) or (sides := shape(result)) is None or 0 in sides:
        return False
    source = node.inputs[0]
    while (before := _producer(source)) and _keeps_order(before):
        source = before.inputs[0]
    assert source is not None

    alone = source is node.inputs[0]
    if shape(source) == sides and not result.is_graph_output():
        return Editor(node).finish(source)
    if node.op_type == "Identity" or (alone and node.op_type != "Transpose"):
        return False
    op = Editor(node)
    return op.finish(op("Reshape", source, sides))


def _producer(value: Value | None) -> Node | None:
    return value.producer() if value else None


def _permutation(node: Node) -> list[int]:
    return list(attribute(node, "perm", [])) if node.op_type == "Transpose" else []


def _keeps_order(node: Node) -> bool:
    if (order := _permutation(node)) and (sides := shape(node.inputs[0])):
        moved = [axis for axis in order if sides[axis] != 1]
        return moved == sorted(moved)
    return node.op_type in RESHAPES
