"""Reads and replaces the nodes of an ONNX graph."""

from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np
import onnx_ir
from onnx_ir import Node, Value

Array = np.ndarray[Any, Any]
# A list is one of integers, and a number is a float32.
Operand = Value | Array | Sequence[int] | float | None


def constant(value: Value | None) -> Array | None:
    tensor = None if value is None else onnx_ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def shape(value: Value | None) -> tuple[int, ...] | None:
    """None unless it is known and fixed."""
    known = value is not None and value.shape is not None and value.shape.is_static()
    return value.shape.numpy() if known else None  # type: ignore[union-attr]


def attribute(node: Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def operand(node: Node, index: int) -> Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def sole_reader(value: Value) -> Node | None:
    uses = value.uses()
    alone = len(uses) == 1 and not value.is_graph_output()
    return next(iter(uses)).node if alone else None


def is_float(value: Value | None) -> TypeGuard[Value]:
    return value is not None and value.dtype == onnx_ir.DataType.FLOAT


class Editor:
    """Writes nodes that take the place of one node."""

    def __init__(self, old: Node) -> None:
        assert old.graph is not None
        self._old, self._graph, self._last = old, old.graph, old

    def __call__(self, operator: str, *operands: Operand, **attributes: Any) -> Value:
        return self.several(1, operator, *operands, **attributes)[0]

    def several(
        self, count: int, operator: str, *operands: Operand, **attributes: Any
    ) -> Sequence[Value]:
        """An operator of another domain is written `domain::name`."""
        domain, _, operator = operator.rpartition("::")
        inputs = [None if given is None else self.value(given) for given in operands]
        outputs = [Value(name=self._name(operator)) for _ in range(count)]
        node = onnx_ir.node(
            operator, inputs, attributes, domain=domain, outputs=outputs
        )
        self._graph.insert_after(self._last, node)
        self._last = node
        return outputs

    def like(self, node: Node, operands: Sequence[Operand]) -> Sequence[Value]:
        """The operator of `node` on other operands."""
        return self.several(
            len(node.outputs), node.op_type, *operands, **node.attributes
        )

    def value(self, given: Operand) -> Value:
        if isinstance(given, Value):
            return given
        if isinstance(given, np.generic):
            given = np.asarray(given)
        if not isinstance(given, np.ndarray):
            given = np.array(
                given, np.float32 if isinstance(given, float) else np.int64
            )
        name = self._name("weight")
        tensor = onnx_ir.tensor(np.require(given, requirements="C"), name=name)
        value = onnx_ir.val(name, tensor.dtype, given.shape, const_value=tensor)
        self._graph.register_initializer(value)
        return value

    def finish(self, *results: Value, tidy: bool = True) -> bool:
        """Has the old node's readers read `results`. Gives True, as a rule that applied does.

        With `tidy`, the nodes that only the old one read go too.
        """
        for old, new in zip(self._old.outputs, results, strict=False):
            if old.is_graph_output():
                new = self("Identity", new)
                old.name, new.name = self._name("unused"), old.name
            new.type, new.shape = old.type, old.shape
            old.replace_all_uses_with(new, replace_graph_outputs=True)
        if tidy:
            self.discard(self._old)
        return True

    def discard(self, node: Node) -> None:
        """At once, so that the next rule counts readers rightly and weights are freed."""
        if any(value.uses() or value.is_graph_output() for value in node.outputs):
            return
        inputs = {value for value in node.inputs if value is not None}
        self._graph.remove(node, safe=True)
        for value in inputs:
            if (producer := value.producer()) and producer.graph is self._graph:
                self.discard(producer)
            elif value.is_initializer() and not value.uses():
                del self._graph.initializers[value.name or ""]

    def _name(self, stem: str) -> str:
        """New in this graph, also if an earlier export rewrote it, and the same on each run."""
        meta = self._graph.meta
        if "numbers" not in meta:
            values = [
                v for node in self._graph for v in (*node.inputs, *node.outputs) if v
            ]
            ends = [(value.name or "").rpartition("#")[2] for value in values]
            meta["numbers"] = max(
                (int(end) for end in ends if end.isdigit()), default=0
            )
        meta["numbers"] += 1
        return f"{stem}#{meta['numbers']}"
