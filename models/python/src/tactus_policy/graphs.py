"""Turns a function of tensors into a self-contained ONNX graph."""

import logging
import warnings
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import onnx_ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript import opset23
from onnxscript.optimizer import optimize
from torch import Tensor, nn

# The first with single operators for attention and RMS normalisation.
OPSET = 23
# Work on weights alone, up to this many values, is done at export and not on each run.
FOLD_LIMIT = 1 << 24

Function = Callable[..., tuple[Tensor, ...]]


class _Traced(nn.Module):
    def __init__(self, owner: nn.Module, function: Function) -> None:
        super().__init__()
        self.owner = owner
        self.function = function

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        return self.function(*inputs)


def write_graph(
    path: Path,
    owner: nn.Module,
    function: Function,
    inputs: dict[str, Tensor],
    outputs: list[str],
    caches: Collection[str] = (),
) -> None:
    """Exports `function`, whose weights all belong to `owner`.

    `inputs` are examples of its arguments, in order. Those named in `caches` may have
    any number of rows; all other shapes are fixed.
    """
    rows = torch.export.Dim("rows")
    # The tracer would take 0 or 1 rows for a fixed size.
    examples = [
        example.new_zeros(5, *example.shape[1:]) if name in caches else example.clone()
        for name, example in inputs.items()
    ]

    # The exporter's remarks are about its own workings.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            _Traced(owner, function).eval(),
            (examples,),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=([{0: rows} if name in caches else {} for name in inputs],),
            opset_version=OPSET,
            custom_translation_table={torch.ops.aten.softplus.default: _softplus},
            optimize=False,
            verbose=False,
        )
    assert program is not None

    model = optimize(
        program.model, input_size_limit=FOLD_LIMIT, output_size_limit=FOLD_LIMIT
    )
    # Stack traces in the metadata hold paths of the exporting machine.
    ClearMetadataAndDocStringPass()(model)
    proto = onnx_ir.to_proto(model)
    del proto.graph.value_info[:]
    for value in (*proto.graph.input, *proto.graph.output, *proto.graph.initializer):
        del value.metadata_props[:]
    path.write_bytes(proto.SerializeToString())


def _softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    # The exporter guards against overflow with two more operators. ONNX Runtime's
    # Softplus needs no guard.
    return opset23.Softplus(x * beta) / beta
