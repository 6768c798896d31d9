"""Fixtures: the two command lines, real photographs, and an exported tiny model."""

import functools
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import skimage.data
import torch

from tactus_policy.cli import main

PHOTOS = (
    "astronaut.png",
    "chelsea.png",
    "coffee.png",
    "motorcycle_left.png",
    "rocket.jpg",
)
LONG_EPISODE = 1200


@pytest.fixture(scope="session")
def binary():
    path = os.environ.get("TACTUS", "")
    assert Path(path).is_file(), "set TACTUS to the path of the tactus binary"
    return path


@pytest.fixture(scope="session")
def tactus(binary):
    """Runs a command of the Rust binary, which must succeed, and returns its report."""

    def run(*arguments):
        command = [binary, *map(str, arguments), "--json"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run


@pytest.fixture
def policy(capsys):
    """Runs a `tactus-policy` command, which must succeed, and returns its report."""

    def run(*arguments):
        status = main([*map(str, arguments), "--json"])
        output = capsys.readouterr()
        assert status == 0, output.err
        return json.loads(output.out)

    return run


@pytest.fixture
def refusal(capsys):
    """Runs a `tactus-policy` command, which must fail, and returns its message."""

    def run(*arguments):
        try:
            status = main([*map(str, arguments)])
        except SystemExit as usage_error:
            status = usage_error.code
        output = capsys.readouterr()
        assert status != 0
        assert output.out == ""
        return output.err

    return run


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for name in PHOTOS:
        shutil.copy(Path(skimage.data.__path__[0]) / name, folder)
    return folder


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory, photos):
    """The tiny preset with seed 0, and a long reference episode."""
    path = tmp_path_factory.mktemp("checkpoint") / "tiny.safetensors"
    options = ["--preset", "tiny", "--reference-steps", str(LONG_EPISODE)]
    assert main(["init", "--photos", str(photos), "--out", str(path), *options]) == 0
    return path


@pytest.fixture(scope="session")
def bundle(tmp_path_factory, checkpoint):
    folder = tmp_path_factory.mktemp("bundle") / "tiny"
    assert main(["export", str(checkpoint), "--out", str(folder)]) == 0
    return folder


@pytest.fixture(scope="session")
def recordings(tactus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    task = ["--task", "recall", "--episodes", 3, "--seed", 7, "--image-size", "32x24"]
    tactus("demonstrate", *task, "--record", folder)
    return folder


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """Tiny models gain nothing from more, and on a busy machine lose a great deal."""
    torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def exporter_tables():
    """PyTorch rebuilds its tables of operators for each graph: most of a tiny export."""
    from torch._export import utils
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    with pytest.MonkeyPatch.context() as patch:
        registry = staticmethod(functools.cache(ONNXRegistry.from_torchlib))
        patch.setattr(ONNXRegistry, "from_torchlib", registry)
        operators = functools.cache(utils._materialize_cpp_cia_ops)
        patch.setattr(utils, "_materialize_cpp_cia_ops", operators)
        yield


@pytest.fixture(scope="session")
def rejected(binary):
    """Runs `tactus verify`, which must refuse the bundle, and returns its message."""

    def run(folder):
        command = [binary, "verify", folder]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode in (1, 78), result.stdout + result.stderr
        return result.stderr

    return run


@pytest.fixture(scope="session", autouse=True)
def heed_ctrl_c():
    """A shell starts its background jobs deaf to it, and training would stay so."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
