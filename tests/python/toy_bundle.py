"""A bundle small enough to reason about: its memory counts ticks, and it turns one joint."""

import hashlib
import json

import numpy as np
import onnx
import tomli_w
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

JOINTS = [f"joint{number}" for number in range(1, 8)] + ["gripper"]
HOME = dict(zip(JOINTS, [0.0, -0.3, 0.0, -2.2, 0.0, 1.9, 0.785, 0.08], strict=True))
HORIZON = 16
REFERENCE_STEPS = 8

# `count` is a carry, and `rows` a cache of ones, so both features equal the steps so far.
REMEMBER = """
remember (float[1] count, float[N,1] rows) => (float[1] steps, float[1,1] row, float[1] cached)
<float[1] one = {1}, float[1,1] unit = {1}, int64[1] first = {0}> {
    steps = Add(count, one)
    row = Identity(unit)
    earlier = ReduceSum<keepdims=0>(rows, first)
    cached = Add(earlier, one)
}"""

# Squares a matrix of the given side four times, only to take time.
ENCODE = """
encode (float[1,WIDTH] state) => (float[1,1] busy) <int64[2] shape = {SIDE, SIDE}> {
    mean = ReduceMean(state)
    a = Expand(mean, shape)
    b = MatMul(a, a)
    c = MatMul(b, b)
    d = MatMul(c, c)
    e = MatMul(d, d)
    busy = ReduceMean(e)
}"""

# One Euler step gives noise * keep + ramp + slope * steps; NaN once steps passes `sound_for`.
DENOISE = """
denoise (float[1,16,WIDTH] x, float[1] steps, float[1] cached) => (float[1,16,WIDTH] velocity)
<float[1] zero = {0}> {
    left = Sub(sound_for, cached)
    root = Sqrt(left)
    poison = Mul(root, zero)
    moved = Mul(slope, steps)
    damped = Mul(x, damping)
    velocity = Sum(damped, ramp, moved, poison)
}"""


# The feature `said` is the sum of the instruction's token ids.
WORDS = {"?": 0, "turn": 1, "left": 10, "right": 100}
INSTRUCT = """
instruct (int64[1,3] tokens, float[1,3] mask) => (float[1] said) <int64[1] last = {1}> {
    ids = Cast<to=1>(tokens)
    spoken = Mul(ids, mask)
    said = ReduceSum<keepdims=0>(spoken, last)
}"""


def save_language(folder):
    tokenizer = Tokenizer(models.WordLevel(WORDS, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    save_graph(folder / "instruct.onnx", INSTRUCT)
    return {"tokenizer": "tokenizer.json", "length": 3, "pad": 1, "unknown": 0}


def save_graph(path, text, **constants):
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 18]>' + text)
    for name, value in constants.items():
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(np.float32(value), name)
        )
    onnx.save(model, path)


def write(
    folder,
    *,
    pose=HOME,
    turn=("joint1", 0.0),
    noise=0.0,
    max_steps=30,
    rate_hz=15.0,
    sound_for=1e6,
    matrix_side=1,
    wrong_at_step=None,
    camera="side",
    source=(256, 192),
    timing=None,
    action=None,
    language=False,
):
    """The action of tick k is home, plus k + 1 times `turn` on its joint, plus scaled noise.

    `timing` and `action` are further keys of those tables. `pose` is zeros where actions are changes.
    `camera` is a name, or several.
    """
    timing, action = timing or {}, action or {}
    camera_names = [camera] if isinstance(camera, str) else camera
    folder.mkdir()
    names, home = list(pose), list(pose.values())
    slope = np.array([turn[1] * (name == turn[0]) for name in names])
    ramp = np.arange(HORIZON)[None, :, None] * slope

    save_graph(
        folder / "encode.onnx",
        ENCODE.replace("SIDE", str(matrix_side)).replace("WIDTH", str(len(names))),
    )
    save_graph(folder / "remember.onnx", REMEMBER)
    constants = {
        "slope": slope,
        "ramp": ramp,
        "damping": noise - 1,
        "sound_for": sound_for,
    }
    denoise = DENOISE.replace("WIDTH", str(len(names)))
    if language:
        denoise = denoise.replace("float[1] cached", "float[1] cached, float[1] said")
    save_graph(folder / "denoise.onnx", denoise, **constants)

    steps = np.arange(1, REFERENCE_STEPS + 1, dtype=np.float32)[:, None]
    start = np.random.default_rng(0).standard_normal((1, HORIZON, len(names)))
    reference = {
        **{
            f"image.{name}": np.zeros((REFERENCE_STEPS, 6, 8, 3), np.uint8)
            for name in camera_names
        },
        "state": np.float32([home] * REFERENCE_STEPS),
        "feature.steps": steps,
        "feature.cached": steps + np.float32(steps - 1 == wrong_at_step),
        "plan_step": np.int64([2]),
        "noise": np.float32(start),
        "actions": np.float32(home + noise * start + ramp + 3 * slope),
    }

    units = ["m" if name.endswith("gripper") else "rad" for name in names]
    cameras = [
        {"name": name, "source": source, "crop": [0, 0, *source], "size": [8, 6]}
        for name in camera_names
    ]
    trained = {"timing.rate_hz": rate_hz, "cameras": cameras}
    for table in ("state", "action"):
        trained |= {f"{table}.names": names, f"{table}.units": units}
    trained |= {f"timing.{key}": value for key, value in timing.items()}
    trained |= {f"action.{key}": value for key, value in action.items()}
    metadata = {"trained": json.dumps(trained)}

    graphs, tables = ["encode", "remember", "denoise"], {}
    if language:
        graphs.append("instruct")
        tables["language"] = save_language(folder)
        metadata["instruction"] = "turn left"
        reference["tokens"] = np.int64([[1, 10, 1]])
        reference["feature.said"] = np.full_like(steps, 11)
    save_file(reference, folder / "reference.safetensors", metadata)

    channels = {
        "names": names,
        "units": units,
        "offset": home,
        "scale": [1.0] * len(names),
    }
    manifest = {
        "format": 1,
        "name": "toy",
        "reference": "reference.safetensors",
        "timing": {
            "rate_hz": rate_hz,
            "horizon": HORIZON,
            "execute": 4,
            "max_steps": max_steps,
            **timing,
        },
        "state": channels,
        "action": {"kind": "absolute", **channels, **action},
        "cameras": cameras,
        "graphs": {name: f"{name}.onnx" for name in graphs},
        **tables,
        "memory": [
            {"kind": "carry", "input": "count", "output": "steps"},
            {"kind": "cache", "input": "rows", "output": "row"},
        ],
        "sampler": {"kind": "euler", "steps": 1, "noise_time": 0},
        "files": {
            file.name: hashlib.sha256(file.read_bytes()).hexdigest()
            for file in folder.iterdir()
        },
    }
    (folder / "policy.toml").write_text(tomli_w.dumps(manifest))
    return folder
