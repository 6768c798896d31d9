"""Times what a user waits for outside an episode."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import skimage.data
from race import ROOT, binary, tactus

sys.path.append(str(ROOT / "tests/python"))


def seconds(*command, runs=5):
    def once():
        began = perf_counter()
        subprocess.run(list(map(str, command)), capture_output=True, check=True)
        return perf_counter() - began

    return statistics.median(once() for _ in range(runs))


def chores():
    """Seconds for each, with the ReCAT demo."""
    from conftest import Lab

    demo, found = ROOT / "models/demo/recat-recall", {}
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder))
        try:
            began = perf_counter()
            lab.run()
            found["`tactus run`, until it answers"] = perf_counter() - began
            operator = ["--connect", lab.endpoint]
            found["`tactus status`"] = seconds(binary(), "status", *operator, runs=21)
            found["`tactus stop`"] = seconds(binary(), "stop", *operator, runs=21)
            found["`tactus load`"] = seconds(binary(), "load", demo, *operator)
        finally:
            lab.close()

        found["`tactus verify`"] = seconds(binary(), "verify", demo)
        (episode,) = tactus("eval", "--record", Path(folder, "one"))["results"]
        title = f"`tactus replay` of {episode['ticks']} ticks"
        found[title] = seconds(binary(), "replay", episode["recording"])

        policy, checkpoint = (
            Path(sys.executable).with_name("tactus-policy"),
            Path(folder, "c"),
        )
        photos = skimage.data.__path__[0]
        seconds(policy, "init", "--photos", photos, "--out", checkpoint, runs=1)
        export = [policy, "export", checkpoint, "--out", Path(folder, "bundle")]
        found["`tactus-policy export`"] = seconds(*export, runs=1)
    return found
