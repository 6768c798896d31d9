"""A run that is stopped or killed goes on exactly, and no run is lost to another."""

import signal
from dataclasses import replace

import pytest
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn
from training_data import TINY, shorten

from tactus_policy import checkpoint
from tactus_policy.checkpoint import Checkpoint
from tactus_policy.cli import main
from tactus_policy.recat import family as recat
from tactus_policy.training.destination import Destination
from tactus_policy.training.optimiser import Optimiser

STEPS = 5


class Killed(BaseException):
    """Ends the run without its knowledge."""


def kill():
    raise Killed


@pytest.fixture(scope="module")
def short(recordings, tmp_path_factory):
    return shorten(recordings, tmp_path_factory.mktemp("short"), ticks=12)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run.safetensors"


@pytest.fixture
def resume(tmp_path):
    return tmp_path / "run.resume.safetensors"


@pytest.fixture
def command(short, out):
    options = ["--steps", STEPS, "--set", "recipe.episodes_per_step=2", "--out", out]
    return list(map(str, ["train", short, *TINY, *options]))


@pytest.fixture
def disturbed(monkeypatch, capsys):
    """Runs a command, and calls `action` in the middle of one step."""

    def run(command, at, action=lambda: signal.raise_signal(signal.SIGTERM)):
        descend = Optimiser.descend

        def disturb(self, step):
            if step == at:
                action()
            return descend(self, step)

        with monkeypatch.context() as patch:
            patch.setattr(Optimiser, "descend", disturb)
            return main(command), capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    "options", [[], ["--policy", "memoact", "--set", "recipe.optimiser=adamw"]]
)
def test_stopped_and_killed_run_ends_bit_for_bit_as_an_undisturbed_one(
    options, command, disturbed, policy, out, tmp_path
):
    command += options
    policy(*command, "--out", tmp_path / "whole")

    status, log = disturbed(command, 1, lambda: signal.raise_signal(signal.SIGINT))
    assert (status, out.exists()) == (130, False)
    assert "saved step 1 of 5" in log
    assert disturbed(command, 2)[0] == 143
    with pytest.raises(Killed):
        disturbed([*command, "--save-every", "0"], 4, kill)

    assert policy(*command)["resumed_at"] == 3
    assert out.read_bytes() == (tmp_path / "whole").read_bytes()
    assert sorted(tmp_path.iterdir()) == [out, tmp_path / "whole"]


def test_changed_settings_or_data_are_refused_by_name(
    command, disturbed, refusal, policy, recordings, resume, tmp_path
):
    disturbed(command, 1)
    saved = resume.read_bytes()

    changes = {
        "--learning-rate=0.1": "recipe.learning_rate was 0.004 and is now 0.1",
        "--set=memory.state_width=4": "memory.state_width was 8 and is now 4",
        "--actions=delta": 'actions was "absolute" and is now "delta"',
        "--policy=memoact": 'policy was "recat" and is now "memoact".',
    }
    for option, cause in changes.items():
        assert cause in refusal(*command, option)
    other = shorten(recordings, tmp_path / "other", ticks=11)
    assert "data.digest was" in refusal("train", other, *command[2:])
    min(other.iterdir()).unlink()
    assert "data.episodes was 3 and is now 2" in refusal("train", other, *command[2:])
    assert resume.read_bytes() == saved

    # Neither the data's place nor --overwrite makes it another run.
    moved = shorten(recordings, tmp_path / "moved", ticks=12)
    assert policy("train", moved, *command[2:], "--overwrite")["resumed_at"] == 1


def test_finished_run_is_replaced_only_when_asked(
    command, policy, refusal, photos, out
):
    command += ["--steps", "1"]
    first, written = policy(*command), out.stat()
    again = policy(*command)
    assert (again["resumed_at"], again["action_loss"]) == (1, first["action_loss"])

    init = ["init", "--preset", "tiny", "--reference-steps", 1, "--photos", photos]
    assert "--overwrite" in refusal(*command, "--seed", 1)
    assert "--overwrite" in refusal(*init, "--out", out)
    assert out.stat().st_ino == written.st_ino

    content = out.read_bytes()
    assert policy(*command, "--seed", 1, "--overwrite")["resumed_at"] == 0
    assert out.read_bytes() != content


def test_second_run_on_the_same_checkpoint_is_refused(command, refusal, out):
    with Destination(out, overwrite=False).claimed():
        assert "another run is training" in refusal(*command)


def test_failed_save_keeps_the_last_one(
    command, disturbed, monkeypatch, resume, tmp_path
):
    disturbed(command, 1)
    saved = resume.read_bytes()

    def fill_the_disk(tensors, path, metadata):
        path.write_bytes(b"half")
        raise SafetensorError("No space left on device")

    monkeypatch.setattr(checkpoint, "save_file", fill_the_disk)
    status, log = disturbed(command, 2)
    assert status == 1
    assert "No space left" in log
    assert resume.read_bytes() == saved
    assert list(tmp_path.iterdir()) == [resume]


def test_pretrained_weights_stay_out_until_the_end_and_must_not_change(
    command, disturbed, refusal, policy, monkeypatch, out, resume
):
    published = torch.ones(3)

    def build(config, interface):
        model = recat.ReCAT(config, interface)
        model.borrowed = model.tied = nn.Parameter(published.clone(), False)
        return model

    monkeypatch.setattr(recat, "FAMILY", replace(recat.FAMILY, model=build))
    disturbed(command, STEPS - 1)
    assert "model.borrowed" not in load_file(resume)
    assert Checkpoint.load(resume).model.borrowed.tolist() == [1, 1, 1]

    published[0] = 2
    assert "pretrained weights are not those" in refusal(*command)
    published[0] = 1
    policy(*command)
    published[0] = 2
    assert Checkpoint.load(out).model.borrowed.tolist() == [1, 1, 1]
