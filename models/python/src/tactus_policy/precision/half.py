"""16-bit floats: which graphs gain from them, and the graph that computes in fp16."""

import numpy as np
import onnx_ir
from onnx_ir import DataType, Node, Value

from tactus_policy.rewrites.editing import Editor, constant, is_float

PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose")
# These stay in fp16 where what they read is.
FOLLOWERS = ("Reshape", "Transpose", "Split", "Gelu", "Relu", "Softmax", "Add", "Mul")
FROM_WEIGHTS = 4096


def has_large_product(model: onnx_ir.Model) -> bool:
    return any(map(_is_large_product, model.graph))


def _is_large_product(node: Node) -> bool:
    fixed = map(constant, node.inputs if node.op_type in PRODUCTS else ())
    return any(array is not None and array.size >= FROM_WEIGHTS for array in fixed)


def to_fp16(model: onnx_ir.Model) -> None:
    """Converts the large products and what lies between them, which CUDA needs.

    Norms and residual sums stay in float32, as under PyTorch's autocast.
    """
    # By a float32 value, the same in fp16; and the values that were computed so.
    twins: dict[Value | None, Value] = {}
    born: set[Value] = set()

    for node in list(model.graph):
        if not _suits(node, born):
            continue
        op = Editor(node)
        for value in filter(is_float, node.inputs):
            if value in twins:
                continue
            if (array := constant(value)) is None:
                twins[value] = op("Cast", value, to=DataType.FLOAT16)
            else:
                twins[value] = op.value(array.astype(np.float16))

        results = op.like(node, [twins.get(value, value) for value in node.inputs])
        wide = [op("Cast", result, to=DataType.FLOAT) for result in results]
        twins.update(zip(wide, results, strict=True))
        born.update(wide)
        op.finish(*wide, tidy=False)


def _suits(node: Node, born: set[Value]) -> bool:
    floats = list(filter(is_float, node.inputs))
    fixed = [array for array in map(constant, floats) if array is not None]
    narrow = [value in born for value in floats if constant(value) is None]

    if node.op_type in PRODUCTS:
        suits = any(narrow) or _is_large_product(node)
    else:
        suits = node.op_type in FOLLOWERS and narrow == [True]
    return suits and all(np.abs(array).max() <= DataType.FLOAT16.max for array in fixed)
