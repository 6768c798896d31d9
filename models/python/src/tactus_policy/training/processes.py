"""Runs training in one process for each GPU, unless a launcher has seen to that."""

import os
import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable
from multiprocessing import get_context
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import check_cuda_p2p_ib_support
from torch import distributed
from torch.multiprocessing.spawn import ProcessException, ProcessExitedException, spawn

from tactus_policy.errors import InputError
from tactus_policy.training.stopping import Stopped, stop_requests

Report = dict[str, Any]
Work = Callable[[Namespace, Accelerator], Report]

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
# After one process fails, the time that the others get before each harder signal.
GRACE_SECONDS = 5.0


def run(work: Work, options: Namespace) -> Report:
    """Returns the main process's report, and an empty one in a launcher's others."""
    if not check_cuda_p2p_ib_support():
        # What `accelerate launch` sets for these cards; `Accelerator` insists on it.
        os.environ.update(NCCL_P2P_DISABLE="1", NCCL_IB_DISABLE="1")
    if "WORLD_SIZE" in os.environ:
        return _work_here(work, options)

    gpus = torch.accelerator.device_count() if _on_gpu(options) else 0
    count = options.processes or max(1, gpus)
    if 0 < gpus < count:
        raise InputError(f"--processes is {count}; give at most {gpus}, one a GPU.")
    return _work_here(work, options) if count == 1 else _spawn(work, options, count)


def _on_gpu(options: Namespace) -> bool:
    return not options.cpu and torch.accelerator.is_available()


def _work_here(work: Work, options: Namespace) -> Report:
    # The strides differ along axes of length 1, where they mean nothing.
    warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
    accelerator = Accelerator(
        cpu=not _on_gpu(options),
        # Whatever a launcher is set to: the scans need f32, and `Optimiser` takes every
        # gradient as it is.
        mixed_precision="no",
        gradient_accumulation_steps=1,
    )
    kind = accelerator.distributed_type.value
    if kind != "NO" and not kind.startswith("MULTI_"):
        raise InputError(
            f"accelerate is set up for {kind}, but each process needs a whole copy of "
            "the model. Run tactus-policy without `accelerate launch`."
        )

    try:
        report = work(options, accelerator)
    except Stopped:
        accelerator.state.destroy_process_group()
        raise
    # Not after an error: the others may be waiting in an exchange, and this would too.
    accelerator.state.destroy_process_group()
    return report if accelerator.is_main_process else {}


def _spawn(work: Work, options: Namespace, count: int) -> Report:
    outcomes = get_context("spawn").SimpleQueue()
    received: list[Report | Exception] = []
    with TemporaryDirectory() as folder, stop_requests() as requests:
        arguments = (work, options, count, Path(folder) / "meeting", outcomes)
        children = spawn(_child, arguments, count, join=False, daemon=True)
        told = False
        try:
            while not children.join(0.1, GRACE_SECONDS):
                received += _drain(outcomes)
                if requests and not told:
                    told = True
                    for child in children.processes:
                        child.terminate()
            received += _drain(outcomes)
        except ProcessException as error:
            # One process's refusal breaks the others' exchange, so it comes first.
            received += [*_drain(outcomes), _explained(error, requests)]
        finally:
            for child in children.processes:
                child.kill()

    for outcome in received:
        if isinstance(outcome, Stopped) and requests:
            raise Stopped(outcome.args[0], requests[0])
        if isinstance(outcome, Exception):
            raise outcome
    return next(r for r in received if isinstance(r, dict) and r)


def _child(
    rank: int,
    work: Work,
    options: Namespace,
    count: int,
    meeting: Path,
    outcomes: "SimpleQueue[Report | Exception]",
) -> None:
    places = {"RANK": rank, "WORLD_SIZE": count}
    for name, value in places.items():
        os.environ[name] = os.environ[f"LOCAL_{name}"] = str(value)
    # They meet through a file, and talk on loopback alone.
    os.environ.update(GLOO_SOCKET_IFNAME=LOOPBACK, NCCL_SOCKET_IFNAME=LOOPBACK)
    threads = max(1, torch.get_num_threads() // count)
    os.environ.setdefault("OMP_NUM_THREADS", str(threads))
    torch.set_num_threads(threads)
    # A shell's background job ignores it, but it is how a child learns that the parent
    # has died.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    device = torch.accelerator.current_accelerator() if _on_gpu(options) else None
    backend = distributed.get_default_backend_for_device(device or "cpu")
    distributed.init_process_group(
        backend, meeting.as_uri(), rank=rank, world_size=count
    )
    try:
        outcomes.put(_work_here(work, options))
    except Stopped as stopped:
        outcomes.put(stopped)
    except (InputError, OSError) as error:
        outcomes.put(error)
        sys.exit(1)


def _drain(outcomes: "SimpleQueue[Report | Exception]") -> list[Report | Exception]:
    received = []
    while not outcomes.empty():
        received.append(outcomes.get())
    return received


def _explained(error: ProcessException, requests: list[int]) -> Exception:
    advice = "Repeat the command to go on from the last save."
    if requests:
        return Stopped(advice, requests[0])
    if isinstance(error, ProcessExitedException):
        return InputError(f"{error}, perhaps for lack of memory. {advice}")
    return error
