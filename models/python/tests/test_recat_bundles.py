"""ReCAT bundles in Rust.

Mamba-2 with the usual read is the suite's shared bundle, and Gated DeltaNet-2 with adaLN
is the one that has language.
"""

import tomllib

import pytest


def test_mamba3_with_late_fusion_equals_the_scan_over_1200_steps(
    photos, policy, tactus, tmp_path
):
    changes = [
        "memory.rule=mamba3",
        "memory.mamba3_rate=heavy_tail",
        "memory.layers=AM",
        "memory.state_width=12",
        "memory_read=late",
        "decoder_blocks=3",
        "encoder.layers=A",
        "execute=12",
        "sampler_steps=2",
    ]
    options = ["--preset", "tiny", "--photos", photos, "--reference-steps", 1200]
    options += [f"--set={change}" for change in changes]
    policy("init", *options, "--out", tmp_path / "checkpoint")
    policy("export", tmp_path / "checkpoint", "--out", tmp_path / "bundle")

    report = tactus("verify", tmp_path / "bundle")
    assert (report["steps"], report["plans"]) == (1200, 100)
    assert report["action_error"] <= 1e-4
    assert report["feature_error"] <= 1e-4

    manifest = tomllib.loads((tmp_path / "bundle/policy.toml").read_text())
    inputs = [entry["input"] for entry in manifest["memory"]]
    assert [name for name in inputs if "phase" in name] == ["phase.1"]


@pytest.mark.slow
def test_paper_preset_with_pretrained_encoders_exports_verifies_and_runs(
    photos, policy, tactus, tmp_path
):
    checkpoint, bundle = tmp_path / "checkpoint", tmp_path / "bundle"
    options = ["--preset", "paper", "--photos", photos, "--reference-steps", 4]
    policy("init", *options, "--out", checkpoint)
    policy("export", checkpoint, "--out", bundle)

    assert tactus("verify", bundle)["action_error"] <= 1e-4
    task = ["--instruction", "Put the block back.", "--max-steps", 6]
    (outcome,) = tactus("eval", "--bundle", bundle, *task)["results"]
    assert (outcome["ticks"], outcome["fault"]) == (6, False)
