"""Training on a device that is not the CPU, and in several processes."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from accelerate.state import AcceleratorState
from pretend_device import DEVICE, pretending
from safetensors.torch import load_file
from training_data import TINY, shorten

from tactus_policy.checkpoint import describe
from tactus_policy.training import loop, processes

SCRIPT = Path(sys.executable).with_name("tactus-policy")


@pytest.fixture(scope="module")
def short(recordings, tmp_path_factory):
    return shorten(recordings, tmp_path_factory.mktemp("short"), ticks=20)


@pytest.fixture
def on_device(monkeypatch):
    AcceleratorState._reset_state(reset_partial_state=True)
    monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", str(DEVICE))
    monkeypatch.setattr(processes, "_on_gpu", lambda options: True)
    yield
    AcceleratorState._reset_state(reset_partial_state=True)


def test_pretend_device_refuses_to_mix_with_the_cpu():
    with pretending():
        there = torch.ones(2).to(DEVICE)
        assert (there * torch.tensor(2.0))[torch.tensor([1])].tolist() == [2]
        with pytest.raises(RuntimeError, match="mixes devices"):
            there + torch.ones(2)
        with pytest.raises(RuntimeError, match="mixes devices"):
            torch.ones(2)[torch.zeros(1, dtype=torch.long, device=DEVICE)]


@pytest.mark.filterwarnings("ignore:for .* copying from a non-meta parameter")
@pytest.mark.parametrize(
    "options",
    [
        ["--set=encoder.layers=MA", "--set=memory.layers=MA", "--set=decoder_blocks=1"],
        ["--policy=memoact", "--set=memory.short=3", "--set=memory.long=2"],
        *(
            pytest.param(options, marks=pytest.mark.slow)
            for options in (
                ["--set=memory.rule=mamba3", "--set=memory_read=late"],
                ["--set=memory.rule=gdn2", "--set=memory_read=adaln"],
                [
                    "--set=text_encoder=google-t5/t5-small",
                    "--set=text_lora_rank=2",
                    "--instruction=lift the block",
                ],
            )
        ),
    ],
)
def test_training_saves_and_resumes_on_another_device(
    options, short, on_device, policy, refusal, monkeypatch, tmp_path
):
    command = ["train", short, *TINY, *options, "--steps", 2, "--out", tmp_path / "out"]
    command += [
        "--set",
        "recipe.episodes_per_step=1",
        "--set=recipe.ticks_per_episode=9",
    ]
    step = loop.Loop._step
    monkeypatch.setattr(
        loop.Loop, "_step", lambda *given: step(*given[:-1], [signal.SIGTERM])
    )
    with pretending():
        assert "saved step 1" in refusal(*command)
        report = policy(*command)

    assert (report["device"], report["resumed_at"]) == (DEVICE.type, 1)
    assert 0 < report["action_loss"] < 5


def test_two_processes_learn_from_the_whole_batch(short, policy, tmp_path):
    command = ["train", short, *TINY, "--steps", 1, "--learning-rate", 0.1]
    command += ["--set", "recipe.episodes_per_step=3"]
    two = policy(*command, "--processes", 2, "--out", tmp_path / "two")
    command += ["--set", "recipe.episodes_per_step=4"]
    one = policy(*command, "--out", tmp_path / "one")

    assert (one["processes"], two["processes"]) == (1, 2)
    runs = [describe(tmp_path / name)["run"] for name in ("one", "two")]
    assert runs[0]["settings"] == runs[1]["settings"]
    # The scene's loss has no noise in it, so the split must not show in it.
    assert two["scene_loss"] == pytest.approx(one["scene_loss"], abs=1e-4)
    # AdamW's first step is the gradient's sign, which half of the batch would change.
    moments = [
        torch.cat(
            [
                w.flatten()
                for k, w in load_file(tmp_path / name).items()
                if "model.memory" in k
            ]
        )
        for name in ("one", "two")
    ]
    assert (moments[0] - moments[1]).abs().median() < 1e-5


@pytest.mark.slow
def test_two_processes_resume_bit_for_bit_after_each_signal(short, policy, tmp_path):
    command = ["train", short, *TINY, "--steps=40", "--processes=2", "--save-every=0"]
    signals = [
        (os.killpg, signal.SIGINT, 130),
        (os.kill, signal.SIGTERM, 143),
        (os.killpg, signal.SIGKILL, -signal.SIGKILL),
    ]
    for send, number, status in signals:
        with subprocess.Popen(
            [SCRIPT, *command, "--out", tmp_path / "stopped"],
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as run:
            next(line for line in run.stderr if line.startswith("step "))
            send(run.pid, number)
            log = run.stderr.read()
        assert run.returncode == status, log
        assert number == signal.SIGKILL or log.startswith("stopped: saved step")

    assert policy(*command, "--out", tmp_path / "stopped")["resumed_at"] >= 3
    policy(*command, "--out", tmp_path / "whole")
    assert (tmp_path / "stopped").read_bytes() == (tmp_path / "whole").read_bytes()


@pytest.mark.slow
def test_accelerate_launch_gives_one_report(short, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # Without GPUs, this starts its processes on the CPU.
    launch = [SCRIPT.with_name("accelerate"), "launch", "--multi_gpu", "--no_python"]
    launch += ["--num_processes=2", f"--main_process_port={port}"]
    command = [SCRIPT, "train", short, *TINY, "--steps=2", "--json"]
    result = subprocess.run(
        [*launch, *command, "--out", tmp_path / "out"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": processes.LOOPBACK},
        capture_output=True,
        text=True,
        check=False,
    )

    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["processes"] == 2
    assert describe(tmp_path / "out")["run"]["step"] == 2


@pytest.mark.slow
def test_refusal_in_a_process_is_reported_once(short, refusal, tmp_path):
    options = ["--processes", 2, "--learning-rate", 1e30, "--out", tmp_path / "out"]
    message = refusal("train", short, *TINY, *options)

    assert message.startswith("error: the loss or its gradient is not finite")
    assert message.count("error:") == 1
