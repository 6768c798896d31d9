"""Calls functions in LeRobot's own environment, which tests/peers/lerobot sets up."""

import atexit
import json
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

REPOSITORY = Path(__file__).parents[3]
PYTHON = REPOSITORY / "target/peers/lerobot/conda/bin/python"
# Its AV1 encoder takes the highest real-time priority if it can, and keeps it. That would starve
# the daemons of the other tests.
NO_REAL_TIME = ["prlimit", "--rtprio=0"]
if os.geteuid() == 0:
    NO_REAL_TIME += ["setpriv", "--bounding-set=-sys_nice", "--inh-caps=-sys_nice"]


@cache
def home():
    """Holds the peer's caches and its log."""
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    return Path(folder.name)


@cache
def _process():
    assert PYTHON.is_file(), "run tests/peers/lerobot/setup"
    settings = {
        "HF_HOME": str(home()),
        "HF_HUB_CACHE": str(home() / "hub"),
        "TORCH_HOME": str(home()),
        "TMPDIR": str(home()),
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "ORT_DISABLE_TELEMETRY": "1",
        "OMP_NUM_THREADS": "1",
    }
    with (home() / "log").open("w") as log:
        process = subprocess.Popen(
            [*NO_REAL_TIME, PYTHON, REPOSITORY / "tests/peers/lerobot/serve.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env=os.environ | settings,
        )
    atexit.register(process.communicate)
    return process


def call(function, **arguments):
    process = _process()
    print(
        json.dumps([function, arguments], default=str), file=process.stdin, flush=True
    )
    line = process.stdout.readline()
    assert line, (home() / "log").read_text()[-4000:]
    reply = json.loads(line)
    assert "failure" not in reply, reply["failure"]
    return reply["result"]


def imported(checkpoint, out, *options):
    """Runs `tactus-policy import`, which must succeed, and returns its report."""
    result = _import(checkpoint, out, *options, "--json")
    assert result["status"] == 0, result["err"]
    return json.loads(result["out"])


def refused(checkpoint, out, *options):
    """Runs `tactus-policy import`, which must fail, and returns its message."""
    result = _import(checkpoint, out, *options)
    assert result["status"] != 0
    assert not out.exists()
    return result["err"]


def _import(checkpoint, out, *options):
    words = ["import", checkpoint, "--out", out, *options]
    return call("tactus_policy", words=list(map(str, words)))
