"""One peer, in a process of its own. It takes turns and reports as `tactus bench --turn`."""

import ctypes
import json
import sys
from contextlib import nullcontext
from pathlib import Path
from time import perf_counter

import numpy as np
from cases import EVERY
from loop import Loop

sys.path.append(str(Path(__file__).parents[2] / "target/peers/speed"))


class OnnxRuntime:
    def __init__(self, path, threads, precision):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        # Otherwise one graph's idle threads spin on the cores that the next one needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        reduced = path.parent.with_name(f"plain-{precision}") / path.name
        self.session = onnxruntime.InferenceSession(
            reduced if reduced.exists() else path, options
        )
        self.shapes = {port.name: port.shape for port in self.session.get_inputs()}
        self.outputs = [port.name for port in self.session.get_outputs()]

    def __call__(self, offered):
        results = self.session.run(
            self.outputs, {name: offered[name] for name in self.shapes}
        )
        return dict(zip(self.outputs, results, strict=True))


class OpenVino:
    def __init__(self, path, threads, precision):
        import onnx
        import openvino

        settings = {
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": precision,
        }
        try:
            model = openvino.Core().compile_model(path, "CPU", settings)
        except RuntimeError:
            # Its generator of fused kernels fails on some uses of Mish.
            settings["SNIPPETS_MODE"] = "DISABLE"
            model = openvino.Core().compile_model(path, "CPU", settings)
        self.request = model.create_infer_request()
        # OpenVINO may know a port by several names.
        graph = onnx.load(path, load_external_data=False).graph
        self.shapes = {
            port.name: [side.dim_value for side in port.type.tensor_type.shape.dim]
            for port in graph.input
        }
        self.outputs = [port.name for port in graph.output]

    def __call__(self, offered):
        inputs = [offered[name] for name in self.shapes]
        results = self.request.infer(inputs, share_inputs=True).to_tuple()
        return dict(zip(self.outputs, results, strict=True))


class PyTorch:
    def __init__(self, function, compiled, precision, device):
        import torch

        self.shapes = {name: value.shape for name, value in function.inputs.items()}
        for module in (part for owner in function.modules for part in owner.modules()):
            module.to(device)
            # Autocast alone would convert the weights again on every call.
            if precision == "bf16" and isinstance(
                module, torch.nn.Linear | torch.nn.modules.conv._ConvNd
            ):
                module.bfloat16()

        def call(inputs):
            with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16"):
                return {
                    name: value.float()
                    for name, value in function.apply(inputs).items()
                }

        self.call = call if precision == "bf16" else function.apply
        # A cache grows, so a CUDA graph would be captured again on every tick.
        fixed = all(len(value) for value in function.inputs.values())
        self.captured = compiled and fixed and device == "cuda"
        if compiled and function.role not in ("instruct", "time"):
            self.call = torch.compile(
                self.call, mode="reduce-overhead" if self.captured else None
            )

    def __call__(self, offered):
        outputs = self.call({name: offered[name] for name in self.shapes})
        return {k: v.clone() for k, v in outputs.items()} if self.captured else outputs


def onnx_graph(case, path, runtime, threads, precision):
    # OpenVINO compiles for each length of ReCAT's cache, so it gets the way out that we take.
    grows = (case.policy, path.stem) == ("recat", "remember")
    kind = OpenVino if runtime == "openvino" and not grows else OnnxRuntime
    return kind(
        path, threads, "f32" if path.stem in ("instruct", "remember") else precision
    )


def pytorch_graphs(case, work, threads, compiled, precision, device):
    import models
    import torch

    torch.set_num_threads(threads)
    functions = models.functions(case, work)
    torch.set_grad_enabled(False)
    torch.set_default_device(device)
    if compiled:
        # Freezing lets the compiler fold and pack the weights.
        torch._inductor.config.freezing = True
        torch._dynamo.config.recompile_limit = 64
    graphs = {r: PyTorch(f, compiled, precision, device) for r, f in functions.items()}
    return graphs, torch, torch.no_grad() if compiled else torch.inference_mode()


def preparer(camera, frame):
    """The same resizing library as ours, which is some ten times as fast as Pillow."""
    if frame is None:
        shape = (*camera["source"][::-1], 3)
        frame = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    if camera["size"] == camera["source"]:
        return lambda: frame
    import cykooz_resizer as resizing

    kind, data = resizing.PixelType.U8x3, frame.tobytes()
    resizer, target = resizing.Resizer(), resizing.ImageData(*camera["size"], kind)
    options = resizing.ResizeOptions(
        resizing.ResizeAlg.convolution(resizing.FilterType.bilinear),
        crop_box=resizing.CropBox(*camera["crop"]),
    )

    def prepare():
        resizer.resize(
            resizing.ImageData(*camera["source"], kind, data), target, options
        )
        pixels = np.frombuffer(bytearray(target.get_buffer()), np.uint8)
        return pixels.reshape(*camera["size"][::-1], 3)

    return prepare


def take_turns(loop, cycles):
    manifest, reference = loop.manifest, loop.reference
    cameras = {
        camera["name"]: preparer(camera, reference.get(f"source.{camera['name']}"))
        for camera in manifest["cameras"]
    }
    timing, random = manifest["timing"], np.random.default_rng(0)
    looks = timing["execute"] // timing.get("stride", 1) if manifest["memory"] else 1
    wait = getattr(getattr(loop.xp, "cuda", None), "synchronize", None)
    wait = wait if wait and loop.xp.cuda.is_initialized() else lambda: None

    def cycle(seconds):
        ticks = []
        for _ in range(looks):
            began = perf_counter()
            loop.tick(
                {name: take() for name, take in cameras.items()}, reference["state"][0]
            )
            wait()
            ticks.append(perf_counter() - began)
        began = perf_counter()
        loop.plan(random.standard_normal(loop.draws(), np.float32))
        seconds["plan"].append(perf_counter() - began)
        seconds["tick"] += ticks
        seconds["cycle"].append(sum(ticks) + seconds["plan"][-1])

    seconds = {"tick": [], "plan": [], "cycle": []}
    while print(flush=True) or sys.stdin.readline():
        for _ in range(cycles):
            cycle(seconds)
    return {
        stage: {
            f"{name}_ms": 1e3
            * float(np.percentile(times, share, method="inverted_cdf"))
            for name, share in (("p50", 50), ("p99", 99), ("worst", 100))
        }
        for stage, times in seconds.items()
    }


def peak_memory():
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])


def main(work, name, runtime, precision, threads, device):
    case, work, threads = EVERY[name], Path(work), int(threads)
    if runtime in ("eager", "compile"):
        compiled = runtime == "compile"
        graphs, xp, mode = pytorch_graphs(
            case, work, threads, compiled, precision, device
        )
    else:
        paths = (work / name / "plain").glob("*.onnx")
        graphs = {
            p.stem: onnx_graph(case, p, runtime, threads, precision) for p in paths
        }
        xp, mode = np, nullcontext()

    with mode:
        loop = Loop(work / name / "f32", graphs, xp)
        # This also warms up, and compiles for a cache of any length.
        error = loop.action_error()
        # All contenders are in memory together, so each gives back what loading left over.
        ctypes.CDLL(None).malloc_trim(0)
        stages = take_turns(loop, case.cycles)
    report = {
        "stages": stages,
        "action_error": error,
        "peak_memory_bytes": peak_memory(),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
