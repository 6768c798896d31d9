"""Training on a device that is not the CPU, and in several processes."""

import json
import os
import signal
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
@pytest.mark.parametrize(
    ("number", "send"),
    [
        (signal.SIGINT, os.killpg),
        (signal.SIGTERM, os.kill),
        (signal.SIGKILL, os.killpg),
    ],
)
def test_two_processes_resume_bit_for_bit_after_a_signal(number, send, short, tmp_path):
    def start(name):
        options = ["--steps", "130", "--processes", "2", "--save-every", "0.5"]
        return subprocess.Popen(
            [
                SCRIPT,
                "train",
                short,
                *TINY,
                *options,
                "--json",
                "--out",
                tmp_path / name,
            ],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    with start("stopped") as run:
        next(line for line in run.stderr if line.startswith("step 100 "))
        send(run.pid, number)
        _, log = run.communicate()
    assert run.returncode == (-number if number == signal.SIGKILL else 128 + number)
    assert "Traceback" not in log

    reports = [
        json.loads(start(name).communicate()[0]) for name in ("stopped", "whole")
    ]
    assert 0 < reports[0]["resumed_at"] < 130
    assert (tmp_path / "stopped").read_bytes() == (tmp_path / "whole").read_bytes()
