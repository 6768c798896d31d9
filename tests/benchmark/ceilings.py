"""Prints what this machine can do at best on so many threads, for the floors."""

import json
import sys
from pathlib import Path
from time import perf_counter

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper

# A product as in a vision transformer, and weights that no cache holds.
ROWS, INPUTS, OUTPUTS = 512, 768, 3072
STREAMED = (16384, 8192)
# Signed weights are the faster, but without VNNI their products saturate.
BYTES = np.int8 if "vnni" in Path("/proc/cpuinfo").read_text() else np.uint8


def rate(work, amount):
    """The best of some runs that last a second together."""
    times, end = [], perf_counter() + 1
    while len(times) < 3 or perf_counter() < end:
        began = perf_counter()
        work()
        times.append(perf_counter() - began)
    return amount / min(times)


def packed_product(threads, weights, rows):
    """ONNX Runtime's, of float32 rows with float32 or 8-bit weights."""
    held = [numpy_helper.from_array(weights, "w")]
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    if weights.dtype == BYTES:
        held += [
            numpy_helper.from_array(np.float32(1), "s"),
            numpy_helper.from_array(BYTES(0), "z"),
        ]
        node = helper.make_node(
            "DynamicQuantizeMatMul", list("xwsz"), ["y"], domain="com.microsoft"
        )

    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy"
    )
    versions = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(
        helper.make_graph([node], "g", [x], [y], held),
        opset_imports=versions,
        ir_version=10,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    feed = {"x": np.ones((rows, len(weights)), np.float32)}
    return lambda: session.run(None, feed)


def main(threads):
    torch.set_num_threads(threads)
    flops = 2 * ROWS * INPUTS * OUTPUTS

    def pytorch(dtype, rows=ROWS):
        x = torch.ones(rows, INPUTS, dtype=dtype)
        weights = torch.ones(OUTPUTS, INPUTS, dtype=dtype)
        return rate(lambda: torch.nn.functional.linear(x, weights), flops * rows / ROWS)

    def packed(dtype):
        return rate(
            packed_product(threads, np.ones((INPUTS, OUTPUTS), dtype), ROWS), flops
        )

    large = torch.ones(STREAMED)
    streams = [large.sum, packed_product(threads, large.numpy(), 1)]
    found = {
        "f32": max(pytorch(torch.float32), packed(np.float32)),
        "bf16": pytorch(torch.bfloat16),
        "int8": packed(BYTES),
        "bytes": max(rate(stream, large.nbytes) for stream in streams),
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main(int(sys.argv[1]))
