"""What the tests of `write_bundle` share: a small rig, and ways to vary a bundle cheaply."""

import hashlib
import shutil
import tomllib
from contextlib import contextmanager
from unittest import mock

import tomli_w
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save

from tactus_policy.export import Direct, Example, write_bundle
from tactus_policy.interface import Camera, Channels, Interface

JOINTS = ("shoulder", "elbow", "gripper"), ("rad", "rad", "m")
INTERFACE = Interface(
    rate_hz=15,
    max_steps=600,
    cameras=(
        Camera("side", (32, 24), (3, 1, 27, 21), (8, 6)),
        Camera("left-wrist", (4, 4), (0, 0, 4, 4), (4, 4)),
    ),
    state=Channels.plain(*JOINTS),
    action=Channels(*JOINTS, offset=(0.3, -1.0, 0.04), scale=(0.5, 2.0, 0.02)),
)


def example(steps=4, state=None, instruction=None):
    generator = torch.Generator().manual_seed(0)
    state = torch.randn(steps, 3, generator=generator) if state is None else state
    images = {
        camera.name: torch.randint(
            256, (len(state), *camera.source[::-1], 3), generator=generator
        ).byte()
        for camera in INTERFACE.cameras
    }
    return Example(images, state, instruction)


def write(folder, **options):
    """`write_bundle`, by default of a policy that repeats the state."""
    defaults = {
        "interface": INTERFACE,
        "example": example(),
        "horizon": 4,
        "execute": 2,
        "sampler": Direct(),
        "denoise": lambda state: state[None].repeat(1, 4, 1),
    }
    return write_bundle(folder, **defaults | options)


def graphs_of(bundle):
    """Meanwhile, graphs are copied from `bundle` and not exported. All checks still run."""

    def copy(path, *_):
        shutil.copy(bundle / path.name, path)

    return mock.patch("tactus_policy.graphs.write_graph", copy)


def manifest(bundle):
    return tomllib.loads((bundle / "policy.toml").read_text())


@contextmanager
def editing_manifest(bundle):
    content = manifest(bundle)
    yield content
    (bundle / "policy.toml").write_text(tomli_w.dumps(content))


def rehash(bundle, file):
    with editing_manifest(bundle) as content:
        digest = hashlib.sha256((bundle / file).read_bytes()).hexdigest()
        content["files"][file] = digest


def reference(bundle):
    tensors = load_file(bundle / "reference.safetensors")
    return {name: tensor.clone() for name, tensor in tensors.items()}


@contextmanager
def editing_reference(bundle):
    path, tensors = bundle / "reference.safetensors", reference(bundle)
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    yield tensors
    path.write_bytes(save(tensors, metadata))
    rehash(bundle, path.name)
