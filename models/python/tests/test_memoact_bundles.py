"""MemoAct from the command line to the Rust binary, which must agree with PyTorch."""

import re
import tomllib
from pathlib import Path

import pytest
import torch

from tactus_policy.export import from_recording

DOCS = Path(__file__).parents[3] / "docs/memoact.md"
# An export takes as long as its graphs are deep.
SHALLOW = ["unet.widths=8", "memory.temporal_layers=0"]


def settings(*changes):
    return [word for change in changes for word in ("--set", change)]


def manifest(bundle):
    return tomllib.loads((bundle / "policy.toml").read_text())


def test_trained_policy_equals_pytorch_over_a_whole_episode_and_runs(
    policy, tactus, recordings, tmp_path
):
    checkpoint, bundle = tmp_path / "model.safetensors", tmp_path / "bundle"
    model = ["--policy", "memoact", "--preset", "tiny", *settings("stride=1")]
    run = ["--steps", 2, "--reference-steps", 160, "--out", checkpoint]
    policy("train", recordings, *model, *run)
    policy("export", checkpoint, "--out", bundle)

    parity = tactus("verify", bundle)
    assert (parity["steps"], parity["merges"]) == (160, 44)
    assert manifest(bundle)["sampler"]["kind"] == "ddpm"
    assert manifest(bundle)["timing"]["measures_time"] is False
    report = tactus("eval", "--bundle", bundle, "--max-steps", 40, "--cadence", "wait")
    assert report["episodes"] == 1


@pytest.mark.parametrize(
    ("kind", "sampler", "banks", "merges"),
    [
        ("fifo", "ddim", [(14, 0)], 0),
        ("merge", "ddpm", [(0, 14)], 86),
        ("none", "ddim", [], 0),
    ],
)
def test_baselines_equal_pytorch(
    policy, tactus, photos, tmp_path, kind, sampler, banks, merges
):
    checkpoint, bundle = tmp_path / "model.safetensors", tmp_path / "bundle"
    model = ["--policy", "memoact", "--preset", "tiny"]
    model += settings(f"memory.kind={kind}", *SHALLOW)
    sample = ["--photos", photos, "--reference-steps", 100]
    policy("init", *model, *sample, "--out", checkpoint)
    changes = settings(f"sampler.kind={sampler}", "sampler.steps=5")
    policy("export", checkpoint, *changes, "--out", bundle)

    parity = tactus("verify", bundle)
    assert (parity["steps"], parity["merges"]) == (100, merges)
    written = manifest(bundle)
    assert (written["sampler"]["kind"], written["sampler"]["steps"]) == (sampler, 5)
    assert [(m["short"], m["long"]) for m in written.get("memory", [])] == banks


def test_manuals_example_trains_the_memory_in_another_policy_and_exports_it(
    tactus, recordings, tmp_path, monkeypatch
):
    (code,) = re.findall(r"```python\n(.*?)```", DOCS.read_text(), re.DOTALL)
    interface, example = from_recording(recordings)
    # The policy learns to predict its next eight states.
    windows = example.state.unfold(0, 9, 1).mT
    state, chunks = windows[:, 0], windows[:, 1:]
    episodes = [(state, chunks)] * 5
    scope = {"interface": interface, "example": example, "episodes": episodes}
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)

    exec(code, scope)  # noqa: S102

    trained = [*scope["encoder"].parameters(), *scope["memory"].parameters()]
    assert all(weight.grad.any() for weight in trained)
    assert tactus("verify", tmp_path / "my-bundle")["merges"] == 3


@pytest.mark.slow
def test_paper_size_with_pretrained_dinov2_exports_verifies_and_runs(
    policy, tactus, photos, tmp_path
):
    checkpoint, bundle = tmp_path / "model.safetensors", tmp_path / "bundle"
    model = ["--policy", "memoact", "--preset", "paper"]
    made = policy("init", *model, "--photos", photos, "--out", checkpoint)
    policy("export", checkpoint, "--out", bundle)

    assert made["parameters"] > 350e6
    assert tactus("verify", bundle)["merges"] == 3
    report = tactus("eval", "--bundle", bundle, "--max-steps", 10, "--cadence", "wait")
    assert report["episodes"] == 1
