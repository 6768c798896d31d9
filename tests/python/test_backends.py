"""Back ends, `tactus bench`, and the benchmark's peers."""

import hashlib
import json
import shutil
import sys
import tomllib

import numpy as np
import onnx
import pytest
import tomli_w
from conftest import REPOSITORY

DEMO = REPOSITORY / "models/demo"
sys.path.append(str(REPOSITORY / "tests/benchmark"))


def test_live_episode_on_openvino_replays_exactly_there_and_closely_on_the_cpu(lab):
    lab.run(DEMO / "recat-recall", policy='delay_ticks = 4\nbackend = "openvino"')
    assert lab.ask("start")["accepted"]
    status = lab.wait_for(lambda status: status["tick"] > 30)
    assert (status["backend"], status["precision"]) == ("openvino", "f32")
    assert (
        0 < status["servo_lateness"]["p50_ms"] <= status["servo_lateness"]["worst_ms"]
    )
    outcome = lab.carry_out("stop")["last_episode"]
    lab.close()

    for options, tolerance in (([], 0), (["--backend", "cpu"], pytest.approx(1e-3))):
        code, replay = lab.tactus("replay", outcome["recording"], *options)
        assert (code, replay["ticks"], replay["tolerance"]) == (
            0,
            outcome["ticks"],
            tolerance,
        )


@pytest.mark.parametrize("backend", ["openvino", "cuda", "tensorrt"])
def test_back_end_that_is_not_there_is_an_error_and_never_the_cpu(
    lab, monkeypatch, backend
):
    verify = ["verify", DEMO / "recat-recall", "--backend", backend]
    cpu = lab.tactus("runtime", "install", "cpu")[1]["library"]

    monkeypatch.setenv("XDG_DATA_HOME", str(lab.folder))
    code, report = lab.tactus(*verify)
    wheel = backend.replace("tensorrt", "cuda")
    assert code == 1 and f"run `tactus runtime install {wheel}`" in report["error"]

    monkeypatch.setenv("ORT_DYLIB_PATH", cpu)
    code, report = lab.tactus(*verify)
    assert code == 1 and f"the back end `{backend}` cannot be used" in report["error"]


def test_product_that_openvino_leaves_to_the_cpu_is_an_error(lab):
    bundle = shutil.copytree(DEMO / "recat-recall", lab.folder / "bundle")
    model = onnx.load(bundle / "condition.onnx")
    product = next(
        node for node in model.graph.node if node.op_type in ("Gemm", "MatMul")
    )
    # Only ONNX Runtime's own provider has this operator.
    transposed = [a for a in product.attribute if a.name == "transB"]
    product.CopyFrom(
        onnx.helper.make_node(
            "TransposeMatMul", product.input, product.output, domain="com.microsoft"
        )
    )
    product.attribute.extend(transposed)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, bundle / "condition.onnx")

    manifest = tomllib.loads((bundle / "policy.toml").read_text())
    digest = hashlib.sha256((bundle / "condition.onnx").read_bytes()).hexdigest()
    manifest["files"]["condition.onnx"] = digest
    (bundle / "policy.toml").write_text(tomli_w.dumps(manifest))

    assert lab.tactus("verify", bundle)[0] == 0
    code, report = lab.tactus("verify", bundle, "--backend", "openvino")
    assert code == 1
    assert "condition.onnx would run" in report["error"]
    assert "MatMul on CPUExecutionProvider" in report["error"]


def test_bench_tries_each_back_end_and_gives_lines_that_a_rig_takes(lab):
    quick = ["--steps", 9, "--seconds", 1, "--threads", "1,2"]
    code, report = lab.tactus("bench", DEMO / "memoact-recall", *quick)
    assert code == 0
    timed = [trial for trial in report["trials"] if "error" not in trial]
    assert [trial["backend"] for trial in timed[:2]] == ["cpu", "openvino"]
    assert report["steps"] == 3
    assert {"tick", "plan"} <= report["paced"].keys() < report["stages"].keys()

    wanted = {"backend": report["backend"], "tick_threads": 1, "planner_threads": 2}
    assert tomllib.loads(report["config"]) == wanted
    lab.run(DEMO / "memoact-recall", policy=report["config"])
    assert lab.status()["backend"] == report["backend"]


def test_bench_tries_several_splits_and_refuses_a_tick_past_the_end(lab):
    bench = ["bench", DEMO / "recat-recall", "--backend", "cpu", "--seconds", 0]
    _, report = lab.tactus(*bench, "--steps", 20, "--from-tick", 440)
    splits = [trial["threads"] for trial in report["trials"]]
    assert splits[:2] == [None, [1, 1]] and report["threads"] in splits

    code, report = lab.tactus(*bench, "--from-tick", 450)
    assert code == 1 and "max_steps, 450" in report["error"]


@pytest.mark.parametrize("policy", ["recat", "memoact"])
def test_peers_loop_computes_the_reference_episode(policy):
    from loop import Loop
    from peer import OnnxRuntime

    bundle = DEMO / f"{policy}-recall"
    loop = Loop(
        bundle, {p.stem: OnnxRuntime(p, 1, "f32") for p in bundle.glob("*.onnx")}, np
    )
    assert loop.action_error() <= 1e-4


def test_benchmark_sets_tactus_beside_its_peers(lab, monkeypatch, capfd):
    import main

    # The demo bundle stands in for both exports, which take long.
    case = lab.folder / "tiny"
    for kind in ("f32", "plain"):
        shutil.copytree(DEMO / "recat-recall", case / kind)
        flops = dict.fromkeys(("encode", "remember", "condition", "denoise"), 1e5)
        (case / f"{kind}.json").write_text(json.dumps({"flops": flops}))

    monkeypatch.setenv("TACTUS", lab.binary)
    rates = {"f32": 1e11, "bf16": 1e9, "int8": 2e11, "bytes": 1e10}
    monkeypatch.setattr(main.race, "ceilings", lambda threads, again=False: rates)
    peers = ["--peers", "onnxruntime", "openvino"]
    main.main(["tiny", "--json", "--work", str(lab.folder), *peers])
    report = json.loads(capfd.readouterr().out)
    assert "| tiny | openvino f32 |" in main.text(report)

    runs = {run["contender"]: run for run in report["runs"]}
    for name in ("tactus cpu f32", "onnxruntime f32", "openvino f32"):
        assert runs[name]["action_error"] <= 1e-4
        # Four ticks of two graphs, the condition, and four steps.
        assert runs[name]["floor_ms"] == pytest.approx(13e-3)
        assert runs[name]["stages"]["cycle"]["p50_ms"] > 0

    speed = report["cases"][0]
    ours = [runs[f"tactus {backend} f32"] for backend in ("cpu", "openvino")]
    assert speed["ours"] == min(run["stages"]["cycle"]["p50_ms"] for run in ours)
    assert (speed["ratio"], speed["target"]) == (speed["peer"] / speed["ours"], 2)
    assert speed["met"] == (speed["ratio"] >= 2)


def test_passed_bundle_is_remembered_and_its_files_are_still_checked(lab, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(lab.folder))
    bundle = shutil.copytree(DEMO / "memoact-recall", lab.folder / "bundle")
    receipts = lab.folder / "tactus/verified"

    runs = [lab.tactus("eval", "--bundle", bundle)[1]["results"][0] for _ in range(2)]
    assert runs[0]["success"] and runs[0]["ticks"] == runs[1]["ticks"]
    assert lab.tactus("verify", bundle)[1]["merges"] == 3
    assert len(list(receipts.iterdir())) == 1
    lab.tactus("verify", bundle, "--backend", "openvino")
    assert len(list(receipts.iterdir())) == 2

    # Only late steps show this edit, and a failure leaves no receipt.
    manifest = (bundle / "policy.toml").read_text()
    summariser = (bundle / "summarise.onnx").read_bytes()
    model = onnx.load(bundle / "summarise.onnx")
    weights = max(model.graph.initializer, key=lambda each: len(each.raw_data))
    weights.raw_data = (-np.frombuffer(weights.raw_data, np.float32)).tobytes()
    onnx.save(model, bundle / "summarise.onnx")
    assert "was altered" in lab.tactus("eval", "--bundle", bundle)[1]["error"]

    old, new = (
        hashlib.sha256(content).hexdigest()
        for content in (summariser, (bundle / "summarise.onnx").read_bytes())
    )
    (bundle / "policy.toml").write_text(manifest.replace(old, new))
    for _ in range(2):
        assert "differs from" in lab.tactus("eval", "--bundle", bundle)[1]["error"]
