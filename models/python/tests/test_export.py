"""An exported ReCAT bundle, as the Rust binary sees them."""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
from PIL import Image
from safetensors.numpy import load_file
from small_policies import editing_reference, manifest

import tactus_policy


def test_exported_steps_equal_the_scan_over_1200_steps(bundle, tactus):
    report = tactus("verify", bundle)

    assert (report["steps"], report["plans"]) == (1200, 300)
    assert report["action_error"] <= 1e-4
    assert report["feature_error"] <= 1e-4


def test_rust_prepares_a_photograph_as_pillow_does(bundle, rejected, tmp_path):
    reference = load_file(bundle / "reference.safetensors")
    camera = manifest(bundle)["cameras"][0]
    assert (camera["crop"], camera["size"]) == ([21, 10, 203, 150], [32, 24])
    cropped = Image.fromarray(reference["source.side"]).crop((21, 10, 224, 160))
    expected = cropped.resize((32, 24), Image.Resampling.BILINEAR)
    assert np.array_equal(reference["image.side"][0], expected)

    # That verify looks at the source at all shows when it is one pixel off.
    shifted = shutil.copytree(bundle, tmp_path / "shifted")
    with editing_reference(shifted) as tensors:
        tensors["source.side"] = tensors["source.side"].roll(1, 1)
    assert "image.side" in rejected(shifted)


def test_caches_are_read_by_matrix_products_and_never_copied(bundle):
    memory = manifest(bundle)["memory"]
    caches = {entry["input"] for entry in memory if entry["kind"] == "cache"}
    nodes = onnx.load(bundle / "remember.onnx").graph.node
    readers = {node.op_type for node in nodes if caches & set(node.input)}

    assert len(caches) == 2
    assert readers - {"Shape"} <= {"Gemm", "MatMul"}


def test_graphs_hold_no_path_of_the_exporting_machine(bundle):
    paths = [sys.prefix, str(Path(tactus_policy.__file__).parent), "site-packages"]
    graphs = [path.read_bytes() for path in bundle.glob("*.onnx")]

    assert len(graphs) == 5
    assert not [path for path in paths for graph in graphs if path.encode() in graph]
