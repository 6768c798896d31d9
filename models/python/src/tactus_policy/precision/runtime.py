"""Has the `tactus` binary measure a bundle's error, on the back ends that will run it."""

import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tactus_policy.errors import InputError
from tactus_policy.export.limits import require


def find() -> str:
    binary = shutil.which(os.environ.get("TACTUS", "tactus"))
    if not binary:
        raise InputError(
            "a reduced precision is tested by `tactus` on the back end that will run it, "
            "and that program was not found. Install it, or set TACTUS to its path."
        )
    return binary


def target_errors(
    folder: Path, backend: str, episodes: Sequence[Path] = ()
) -> list[float]:
    """By joint: the worst in these episodes and in the bundle's reference."""
    command = [find(), "verify", "--json", f"--backend={backend}"]
    command += [f"--episode={path}" for path in episodes]
    done = subprocess.run(
        [*command, "--", folder], capture_output=True, text=True, check=False
    )
    reason = done.stderr.strip().replace(f"error: the bundle {folder}: ", "")
    require(
        done.returncode == 0,
        f"the test on `{backend}` failed: {reason or f'exit code {done.returncode}'}",
    )
    return list(map(float, json.loads(done.stdout)["target_error"]))
