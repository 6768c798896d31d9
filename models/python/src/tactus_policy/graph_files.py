"""Writes an ONNX graph to its file, and its weights to another if they are too large."""

from pathlib import Path

import onnx_ir
from onnx_ir.passes import common

from tactus_policy.bundle import weights_file

# A graph's file cannot pass 2 GiB, so weights of this size get a file of their own.
EXTERNAL_FROM_BYTES = 1_800_000_000
# Smaller tensors stay in the graph: ONNX Runtime reads shapes and axes from there only.
SMALLEST_EXTERNAL_BYTES = 1024


def save_graph(model: onnx_ir.Model, path: Path) -> None:
    common.RemoveUnusedNodesPass()(model)
    # Stack traces in the metadata hold paths of the exporting machine.
    common.ClearMetadataAndDocStringPass()(model)
    graph = model.graph
    weights = list(graph.initializers.values())
    for value in (*graph.inputs, *graph.outputs, *weights):
        value.metadata_props.clear()

    path.with_name(weights_file(path.name)).unlink(missing_ok=True)
    size = sum(value.const_value.nbytes for value in weights if value.const_value)
    if size >= EXTERNAL_FROM_BYTES:
        onnx_ir.external_data.unload_from_model(
            model,
            path.parent,
            weights_file(path.name),
            size_threshold_bytes=SMALLEST_EXTERNAL_BYTES,
        )
    proto = onnx_ir.to_proto(model)
    del proto.graph.value_info[:]
    path.write_bytes(proto.SerializeToString())
