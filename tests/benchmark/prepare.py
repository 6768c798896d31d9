"""Writes a case's files, unless they are there: our bundles, and the peers' plain export."""

import json
import logging
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import models
import numpy as np
import torch
from cases import EVERY
from race import gpu_backends
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from tactus_policy.export.stored import Stored
from tactus_policy.precision.convert import convert_bundle

# The episodes that reduced precision is tested on, and the plans in each.
EPISODES, PLANS = 2, 4


class Plain(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.parts = function, torch.nn.ModuleList(function.modules)

    def forward(self, values):
        outputs = self.function.apply(
            dict(zip(self.function.inputs, values, strict=True))
        )
        return [outputs[name] for name in self.function.outputs]


def plain_export(function, path):
    """PyTorch's exporter, with its default settings. Returns the function's FLOPs."""
    caches = [len(value) == 0 for value in function.inputs.values()]
    examples = [
        value.new_zeros(5, *value.shape[1:]) if cache else value.clone()
        for value, cache in zip(function.inputs.values(), caches, strict=True)
    ]
    rows = torch.export.Dim("rows")
    torch.onnx.export(
        Plain(function).eval(),
        (examples,),
        path,
        input_names=list(function.inputs),
        output_names=list(function.outputs),
        dynamic_shapes=([{0: rows} if c else {} for c in caches],)
        if any(caches)
        else None,
        verbose=False,
    )

    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        function.apply(function.inputs)
    return counter.get_total_flops()


def write_plain(case, work, folder):
    folder.mkdir(exist_ok=True)
    logging.disable(logging.WARNING)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        flops = {
            role: plain_export(function, folder / f"{role}.onnx")
            for role, function in models.functions(case, work).items()
        }
    return {"flops": flops}


def write_plain_int8(case, work, folder):
    """ONNX Runtime's own dynamic quantisation, of the graphs that we reduce too."""
    import onnx
    from ceilings import BYTES
    from onnxruntime.quantization import QuantType, quantize_dynamic

    folder.mkdir(exist_ok=True)
    for role in ("encode", "condition", "denoise"):
        if (path := folder.with_name("plain") / f"{role}.onnx").exists():
            model = onnx.load(path)
            del model.graph.value_info[:]
            operators = ["MatMul", "Conv"] if case.policy == "memoact" else ["MatMul"]
            quantize_dynamic(
                model,
                folder / path.name,
                operators,
                per_channel=True,
                weight_type=QuantType.QInt8 if BYTES is np.int8 else QuantType.QUInt8,
            )


def write_reduced(case, work, folder):
    stored = Stored.open(folder.with_name("f32"))
    timing = stored.manifest["timing"]
    # A policy without memory needs only the frames that it plans from.
    stride = timing.get("stride", 1) if stored.manifest["memory"] else timing["execute"]
    episode = partial(
        models.photographed,
        stored.interface,
        work / "photos",
        ticks=(PLANS - 1) * timing["execute"] + 1,
        instruction=stored.instruction,
        stride=stride,
    )
    episodes = [partial(episode, episode=number) for number in range(EPISODES)]
    # Seeded actions mean nothing in radians, so the error is reported and not bounded.
    convert_bundle(
        stored.folder,
        folder,
        precision=folder.name,
        episodes=episodes,
        backends=gpu_backends() if folder.name == "fp16" else [],
        bound_rad=1,
        bound_m=1,
    )


WRITERS = {"f32": models.export, "plain": write_plain, "plain-int8": write_plain_int8}


def main(work, name, *kinds):
    case, work = EVERY[name], Path(work)
    (work / name).mkdir(exist_ok=True)
    for kind in kinds:
        done, began = work / name / f"{kind}.json", time.perf_counter()
        if not done.exists():
            print(f"{name}: writing {kind}", file=sys.stderr)
            facts = (
                WRITERS.get(kind, write_reduced)(case, work, work / name / kind) or {}
            )
            done.write_text(
                json.dumps(facts | {"seconds": time.perf_counter() - began})
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
