"""Exported bundles, as the Rust binary sees them."""

import hashlib
import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import tactus_policy
from tactus_policy import bench
from tactus_policy.bundle import replacing


def manifest(bundle):
    return tomllib.loads((bundle / "policy.toml").read_text())


def with_reference(bundle, copy, reference):
    """A copy of the bundle with another reference, under its right hash."""
    shutil.copytree(bundle, copy)
    with safe_open(bundle / "reference.safetensors", "np") as original:
        save_file(reference, copy / "reference.safetensors", original.metadata())
    old = manifest(bundle)["files"]["reference.safetensors"]
    new = hashlib.sha256((copy / "reference.safetensors").read_bytes()).hexdigest()
    text = (copy / "policy.toml").read_text()
    (copy / "policy.toml").write_text(text.replace(old, new))
    return copy


def test_exported_steps_equal_the_scan_over_1200_steps(bundle, tactus):
    report = tactus("verify", bundle)

    assert (report["steps"], report["plans"]) == (1200, 300)
    assert report["action_error"] <= 1e-4
    assert report["feature_error"] <= 1e-4


def test_rust_prepares_a_photograph_as_pillow_does(bundle, binary, tactus, tmp_path):
    reference = load_file(bundle / "reference.safetensors")
    camera = manifest(bundle)["cameras"][0]
    assert (camera["crop"], camera["size"]) == ([21, 10, 203, 150], [32, 24])
    cropped = Image.fromarray(reference["source.side"]).crop((21, 10, 224, 160))
    expected = cropped.resize((32, 24), Image.Resampling.BILINEAR)
    assert np.array_equal(reference["image.side"][0], expected)
    tactus("verify", bundle)

    # That verify looks at the source at all shows when it is one pixel off.
    reference["source.side"] = np.roll(reference["source.side"], 1, axis=1)
    shifted = with_reference(bundle, tmp_path / "shifted", reference)
    result = subprocess.run(
        [binary, "verify", shifted], capture_output=True, text=True, check=False
    )
    assert result.returncode != 0
    assert "image.side" in result.stderr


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


def test_new_bundle_replaces_all_files_of_the_old_one(bundle, tmp_path):
    old = shutil.copytree(bundle, tmp_path / "old")
    with replacing(old) as folder:
        (folder / "policy.toml").write_text("new")

    assert [file.read_text() for file in old.iterdir()] == ["new"]
    assert list(tmp_path.iterdir()) == [old]


def test_failed_export_leaves_the_old_bundle(bundle, tmp_path):
    old = shutil.copytree(bundle, tmp_path / "old")
    with pytest.raises(KeyboardInterrupt), replacing(old) as folder:
        (folder / "policy.toml").write_text("half written")
        raise KeyboardInterrupt

    assert manifest(old) == manifest(bundle)
    assert list(tmp_path.iterdir()) == [old]


def test_benchmark_sets_both_runtimes_side_by_side(bundle, binary, photos, capsys):
    options = [
        "--tactus",
        binary,
        "--photos",
        str(photos),
        "--work",
        str(bundle.parent),
    ]
    assert bench.main([*options, "--sizes", "tiny", "--steps", "12", "--json"]) == 0

    (case,) = json.loads(capsys.readouterr().out)["cases"]
    assert list(case["stages"]) == ["prepare", "encode", "remember", "tick", "plan"]
    for result in case["stages"].values():
        for times in (result["tactus"], result["eager"]):
            assert 0 < times["p50_ms"] <= times["p99_ms"] <= times["worst_ms"]
    assert "| tiny | 1 | 12 | plan |" in bench.table([case])
