"""Reduced precision, from the trained demo bundles through the export to the daemon."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import onnx
import pytest
import torch
from small_policies import INTERFACE, editing_manifest, example, manifest, rehash, write

from tactus_policy.cli import main
from tactus_policy.errors import InputError
from tactus_policy.export.session import Session
from tactus_policy.precision.convert import convert_bundle

DEMO = Path(__file__).parents[2] / "demo"
BACKENDS = {"int8": "cpu", "fp16": "cpu", "bf16": "openvino"}


@pytest.fixture(scope="module")
def episodes(tactus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("episodes")
    tactus("demonstrate", "--episodes", 2, "--seed", 1000, "--record", folder)
    return folder


@pytest.fixture(scope="module")
def reduced(episodes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reduced")

    def export(policy, precision):
        out = folder / f"{policy}-{precision}"
        words = [
            "export",
            DEMO / f"{policy}-recall",
            "--out",
            out,
            "--precision",
            precision,
            "--backend",
            BACKENDS[precision],
        ]
        assert out.exists() or main([*map(str, words), "--data", str(episodes)]) == 0
        return out

    return export


def refusal_of(binary, *words):
    result = subprocess.run(
        [binary, *words], capture_output=True, text=True, check=False
    )
    assert result.returncode == 1
    return result.stderr


@pytest.mark.parametrize(
    ("policy", "precision"),
    [("recat", "int8"), ("memoact", "int8"), ("recat", "fp16"), ("memoact", "bf16")],
)
def test_demo_policy_stays_within_its_bound_and_keeps_succeeding(
    reduced, tactus, episodes, refusal, tmp_path, policy, precision
):
    if precision == "bf16" and "avx512_bf16" not in Path("/proc/cpuinfo").read_text():
        options = ["--out", tmp_path, "--precision", "bf16", "--data", episodes]
        message = refusal("export", DEMO / "memoact-recall", *options)
        assert "this CPU has no bf16 arithmetic" in message
        return

    bundle, backend = reduced(policy, precision), BACKENDS[precision]
    stated = manifest(bundle)["precision"]
    assert (stated["kind"], stated["episodes"]) == (precision, 2)
    assert stated["bound"] == [0.01] * 7 + [0.003]
    assert all(
        1e-6 < e <= b for e, b in zip(stated["error"], stated["bound"], strict=True)
    )
    assert "remember.onnx" not in stated["graphs"] and stated["backends"] == [backend]

    # The whole episodes find errors that the reference alone does not.
    verified = tactus("verify", bundle, "--backend", backend)
    pairs = list(zip(verified["target_error"], stated["error"], strict=True))
    assert verified["precision"] == precision
    assert all(a <= b for a, b in pairs) and any(a < b for a, b in pairs)
    assert (
        tactus("eval", "--bundle", bundle, "--backend", backend, "--episodes", 5)[
            "successes"
        ]
        == 5
    )


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_int8_gives_no_actions_for_what_is_not_a_number(reduced, bad):
    graph = Session(reduced("recat", "int8") / "condition.onnx")
    inputs = {name: torch.ones(shape) for name, shape in graph.shapes.items()}
    assert graph(inputs)["reads"].isfinite().all()

    inputs["m"][0, 5] = bad
    assert graph(inputs)["reads"].isnan().all()


def test_bundle_exported_again_keeps_its_files_and_hides_no_edit(
    policy, refusal, rejected, tactus, tmp_path
):
    bundle = shutil.copytree(DEMO / "memoact-recall", tmp_path / "bundle")
    (bundle / "LICENSE").write_text("mine")
    rehash(bundle, "LICENSE")
    policy("export", bundle, "--out", bundle)
    assert (bundle / "LICENSE").read_text() == "mine"
    assert tactus("verify", bundle)["merges"] == 3

    with editing_manifest(bundle) as content:
        content["timing"]["rate_hz"] *= 3
    policy("export", bundle, "--out", bundle)
    assert "timing.rate_hz" in rejected(bundle)

    with editing_manifest(bundle) as content:
        content["action"]["scale"][0] *= 2
    assert "from the reference" in refusal("export", bundle, "--out", bundle)
    with editing_manifest(bundle) as content:
        del content["timing"]["horizon"]
    assert "'horizon'" in refusal("export", bundle, "--out", bundle)


def test_reduced_graphs_hold_reduced_weights(reduced):
    for precision, kind in (
        ("int8", onnx.TensorProto.INT8),
        ("fp16", onnx.TensorProto.FLOAT16),
    ):
        weights = onnx.load(
            reduced("recat", precision) / "denoise.onnx"
        ).graph.initializer
        narrow = sum(len(each.raw_data) for each in weights if each.data_type == kind)
        assert narrow > 0.8 * sum(len(each.raw_data) for each in weights)


def test_episode_in_int8_replays_bit_for_bit(reduced, tactus, tmp_path):
    (episode,) = tactus(
        "eval", "--bundle", reduced("memoact", "int8"), "--record", tmp_path
    )["results"]
    replay = tactus("replay", episode["recording"])
    assert (replay["ticks"], replay["tolerance"]) == (episode["ticks"], 0)


def test_load_holds_a_bundle_to_its_bound(reduced, rejected, tmp_path):
    bundle = shutil.copytree(reduced("recat", "int8"), tmp_path / "strict")
    with editing_manifest(bundle) as content:
        content["precision"]["bound"][3] = 1e-6
    assert "the target for joint4 differs" in rejected(bundle)

    with editing_manifest(bundle) as content:
        del content["precision"]
    assert "differs from PyTorch's" in rejected(bundle)


def test_back_end_refuses_a_precision_that_it_lacks_or_was_not_tested_in(
    reduced, binary, tmp_path
):
    bundle = shutil.copytree(reduced("recat", "fp16"), tmp_path / "bundle")
    with editing_manifest(bundle) as content:
        content["precision"]["backends"] = ["cuda"]
    message = refusal_of(binary, "verify", bundle)
    assert "measured on `cuda`" in message and "`--backend cpu`" in message

    with editing_manifest(bundle) as content:
        content["precision"]["kind"] = "bf16"
    message = refusal_of(binary, "verify", bundle)
    assert "`cpu` cannot run a bundle in bf16; use `openvino`" in message
    message = refusal_of(
        binary, "verify", reduced("recat", "int8"), "--backend", "openvino"
    )
    assert "`openvino` cannot run a bundle in int8; use `cpu`" in message


def test_export_refuses_what_it_cannot_test_and_writes_nothing(
    episodes, recordings, reduced, refusal, tmp_path, monkeypatch
):
    out, source = tmp_path / "out", DEMO / "recat-recall"
    int8 = ["--out", out, "--precision", "int8"]

    assert "--precision and --data go together" in refusal("export", source, *int8)
    assert "side at 64x48" in refusal("export", source, *int8, "--data", recordings)
    assert "reduced precision already" in refusal(
        "export", reduced("recat", "int8"), "--out", out
    )
    assert "is not a whole bundle" in refusal("export", episodes, "--out", out)
    strict = ["--data", episodes, "--bound-rad", 1e-5]
    assert "joint2 by" in refusal("export", source, *int8, *strict)
    data = ["--data", episodes]
    assert "cuda" in refusal("export", source, *int8, *data, "--backend", "cuda")
    with monkeypatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(episodes))
        assert "runtime install cpu" in refusal("export", source, *int8, *data)
        patch.setenv("TACTUS", "missing")
        assert "set TACTUS" in refusal("export", source, *int8, *data)
    assert not list(tmp_path.iterdir())

    shutil.copytree(source, out)
    assert "must stay" in refusal("export", out, *int8, "--data", episodes)
    (out / "time.onnx").write_bytes(b"")
    assert "time.onnx was altered" in refusal(
        "export", out, "--out", tmp_path / "other"
    )


def test_checkpoint_exports_straight_to_a_reduced_precision(
    policy, photos, episodes, tactus, tmp_path
):
    wide = [
        "--policy",
        "memoact",
        "--preset",
        "demo",
        "--set",
        "memory.kind=none",
        "--set",
        "unet.widths=64",
    ]
    policy("init", *wide, "--photos", photos, "--out", tmp_path / "c")
    report = policy(
        "export",
        tmp_path / "c",
        "--out",
        tmp_path / "b",
        "--precision",
        "fp16",
        "--backend",
        "cpu",
        "--data",
        episodes,
        "--episodes",
        2,
    )

    assert (report["precision"], report["episodes"]) == ("fp16", 2)
    assert tactus("verify", tmp_path / "b")["precision"] == "fp16"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b", "c"]


def test_error_in_steps_adds_up_along_the_chunk(tactus, tmp_path):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(3, 2048), torch.nn.Linear(2048, 3))
    small = INTERFACE.normalised(action=(0, 0.01))
    errors = {}
    for kind in ("absolute", "delta"):
        exact, rounded = tmp_path / kind, tmp_path / f"{kind}-int8"
        interface = replace(
            small, action_kind=kind, absolute=("gripper",) * (kind == "delta")
        )
        write(
            exact,
            interface=interface,
            denoise=lambda state: network(state)[None].repeat(1, 4, 1),
        )
        with pytest.raises(InputError, match="whole episodes"):
            convert_bundle(exact, rounded, precision="int8")

        table = convert_bundle(
            exact,
            rounded,
            precision="int8",
            episodes=[example()] * 2,
            bound_rad=1,
            bound_m=1,
        )
        errors[kind] = table["error"]
        assert tactus("verify", rounded)["target_error"] == pytest.approx(
            table["error"], rel=0.02
        )

    factors = [
        delta / absolute for absolute, delta in zip(*errors.values(), strict=True)
    ]
    assert factors == pytest.approx([4, 4, 1])
