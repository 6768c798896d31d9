"""Runs a case's contenders in turns, so that all meet the same machine."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
LEROBOT = ROOT / "target/peers/lerobot/conda/bin/python"
OURS = "tactus"
PYTORCH = ("eager", "compile")
# Weights of less than this stay in the processor's cache from run to run.
CACHED_BYTES = 16e6


@dataclass(frozen=True)
class Contender:
    runtime: str
    precision: str
    backend: str = ""

    def __str__(self):
        return " ".join(filter(None, (self.runtime, self.backend, self.precision)))


def binary():
    return os.environ["TACTUS"]


def tactus(*words):
    command = [binary(), *map(str, words), "--json"]
    return json.loads(
        subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    )


_best = {}


def ceilings(threads, again=False):
    """The best rates seen so far: a shared machine is not always at its best."""
    if again or threads not in _best:
        command = [sys.executable, HERE / "ceilings.py", str(threads)]
        found = json.loads(subprocess.check_output(command))
        before = _best.get(threads, found)
        _best[threads] = {kind: max(rate, before[kind]) for kind, rate in found.items()}
    return _best[threads]


def python_for(case):
    if case.policy != "act":
        return sys.executable
    subprocess.run([ROOT / "tests/peers/lerobot/setup"], check=True)
    return LEROBOT


def prepare(case, work, *kinds):
    """The case's folder, with these of its exports in it."""
    missing = [
        k for k in dict.fromkeys(kinds) if not (work / case.name / f"{k}.json").exists()
    ]
    if missing:
        command = [python_for(case), HERE / "prepare.py", work, case.name, *missing]
        subprocess.run(command, stdout=sys.stderr, check=True)
    return work / case.name


@cache
def gpu_backends():
    try:
        ctypes.CDLL("libnvinfer.so.10")
    except OSError:
        print("TensorRT 10 is not installed, so it is left out", file=sys.stderr)
        return ["cuda"]
    return ["cuda", "tensorrt"]


def contenders(case, threads, gpu):
    if gpu:
        ours = [Contender(OURS, p, b) for b in gpu_backends() for p in ("f32", "fp16")]
        return ours + [Contender(r, p) for r in PYTORCH for p in ("f32", "bf16")]

    peers = (*PYTORCH, "onnxruntime", "openvino")
    found = [Contender(OURS, "f32", backend) for backend in ("cpu", "openvino")]
    found += [Contender(peer, "f32") for peer in peers]
    if case.size == "paper":
        found += [Contender(OURS, "int8", "cpu"), Contender("onnxruntime", "int8")]
    # Without the instructions for it, bf16 is slower than f32 by far.
    if ceilings(threads)["bf16"] > ceilings(threads)["f32"]:
        found += [Contender(peer, "bf16") for peer in (*PYTORCH, "openvino")]
        found += [Contender(OURS, "bf16", "openvino")] if case.size == "paper" else []
    return found


def _command(contender, case, work, threads, gpu):
    folder, (runtime, precision) = (
        work / case.name,
        (contender.runtime, contender.precision),
    )
    if runtime == OURS:
        prepare(case, work, "f32", precision)
        subprocess.run(
            [binary(), "runtime", "install", contender.backend],
            stdout=subprocess.DEVNULL,
            check=True,
        )
        turn = case.cycles * manifest(folder / "f32")["timing"]["execute"]
        options = [
            f"--backend={contender.backend}",
            f"--threads={threads}",
            f"--turn={turn}",
        ]
        return [
            binary(),
            "bench",
            folder / precision,
            *options,
            "--seconds=0",
            "--json",
        ]

    plain = ["plain"] * (not gpu) + ["plain-int8"] * (precision == "int8")
    prepare(case, work, "f32", *plain)
    python = python_for(case) if runtime in PYTORCH else sys.executable
    device = "cuda" if gpu else "cpu"
    return [
        python,
        HERE / "peer.py",
        work,
        case.name,
        runtime,
        precision,
        str(threads),
        device,
    ]


def manifest(bundle):
    return tomllib.loads((bundle / "policy.toml").read_text())


def _wait_for_its_turn_to_end(contender, process):
    if (line := process.stdout.readline()) != "\n":
        sys.exit(f"{contender} failed: {line or 'see its message above'}")
    # Its idle threads may spin.
    process.send_signal(signal.SIGSTOP)


def race(case, work, entrants, threads, gpu):
    """Each contender's report, by contender."""
    commands = {each: _command(each, case, work, threads, gpu) for each in entrants}
    return take_turns(case.name, commands, case.turns, work)


def take_turns(title, commands, turns, work):
    """Runs commands that speak as `tactus bench --turn` does. Gives each one's report."""
    environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(work / "compiled")}
    pipes = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "text": True,
        "bufsize": 1,
    }

    with ExitStack() as stack:
        processes = {}
        for contender, command in commands.items():
            print(f"{title}: starting {contender}", file=sys.stderr)
            process = stack.enter_context(
                subprocess.Popen(command, env=environment, **pipes)
            )
            stack.callback(process.kill)
            _wait_for_its_turn_to_end(contender, process)
            processes[contender] = process

        print(f"{title}: {turns} turns each", file=sys.stderr)
        for _ in range(turns):
            for contender, process in processes.items():
                if process.poll() is not None:
                    sys.exit(
                        f"{contender} was killed; free memory, or name fewer --peers"
                    )
                process.send_signal(signal.SIGCONT)
                print(file=process.stdin)
                _wait_for_its_turn_to_end(contender, process)

        reports = {}
        for contender, process in processes.items():
            process.send_signal(signal.SIGCONT)
            reports[contender] = json.loads(process.communicate()[0])
        return reports


def weights(bundle):
    """By role: the bytes of each graph."""
    return {path.stem: path.stat().st_size for path in bundle.glob("*.onnx")}


def floor_ms(folder, precision, threads):
    """Of a cycle: each run takes at least its FLOPs, or its weights' way from memory."""
    described, best = manifest(folder / "f32"), ceilings(threads)
    timing, flops = (
        described["timing"],
        json.loads((folder / "plain.json").read_text())["flops"],
    )
    looks = timing["execute"] // timing.get("stride", 1)
    runs = {"encode": looks, "remember": looks, "condition": 1}
    runs["denoise"] = described["sampler"].get("steps", 1)

    sizes = weights(folder / "f32")
    streamed = sum(sizes.values()) > CACHED_BYTES
    seconds = 0
    for role in runs.keys() & sizes.keys():
        kind = "f32" if role == "remember" else precision
        share = {"f32": 1, "bf16": 1 / 2, "int8": 1 / 4}[kind] * streamed
        seconds += runs[role] * max(
            flops[role] / best[kind], share * sizes[role] / best["bytes"]
        )
    return 1e3 * seconds
