"""Bad input to `tactus-policy` gets a cause and a fix, and harms no file."""

import json
import shutil
import subprocess
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from tactus_policy.checkpoint import Checkpoint, describe
from tactus_policy.data.renaming import on_rig


def test_installed_command_fails_without_a_traceback(tmp_path):
    script = Path(sys.executable).with_name("tactus-policy")
    command = [script, "train", tmp_path / "missing", "--out", tmp_path / "out"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)

    assert result.returncode == 1
    assert result.stderr.startswith(f"error: {tmp_path / 'missing'} is not a folder")


def test_folder_without_recordings_is_refused(refusal, tmp_path):
    message = refusal("train", tmp_path, "--out", tmp_path / "out")

    assert "no .mcap recordings" in message
    assert "tactus demonstrate" in message


def test_file_that_is_not_mcap_is_named(refusal, tmp_path):
    (tmp_path / "notes.mcap").write_text("these are not robot data")
    message = refusal("train", tmp_path, "--out", tmp_path / "out")

    assert "notes.mcap" in message
    assert "not an MCAP file" in message


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--steps", "0"),
        ("--learning-rate", "nan"),
        ("--preset", "huge"),
        ("--seed", "9" * 30),
        ("--set", "width"),
        ("--image-size", "0x48"),
        ("--max-steps", "1000001"),
        ("--instruction", " "),
    ],
)
def test_bad_option_is_named(refusal, tmp_path, option, value):
    message = refusal("train", tmp_path, "--out", tmp_path / "out", option, value)

    assert f"argument {option}" in message


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--set", "memory.depth=3"], "memory.state_width=16"),
        (["--set", "recipe.rate=1"], "recipe.learning_rate=0.004"),
        (["--set", "width=1.5"], "width cannot be '1.5'. Give a whole number"),
        (["--set", "windows=1,2,3"], "Give 2 values"),
        (["--set", "recipe.optimiser=sgd"], "Give muon or adamw"),
        (["--set", "recipe.weight_decay=inf"], "Give a finite number"),
        (["--set", "recipe.decision_share=1"], "less than 1"),
        (["--set", "sampler_steps=1001"], "from 1 to 1000"),
        (["--set", "horizon=5000"], "from 1 to 4096"),
        (["--set", "vision_lora_rank=4"], "vision_lora_rank has no effect"),
        (["--set", "text_lora_rank=4"], "text_lora_rank has no effect"),
        (
            ["--preset=paper", "--backbone=conv", "--set=text_encoder=none"],
            "1 unfinished",
        ),
        (["--instruction", "wave"], "reads no instruction"),
        (["--units", "deg"], "--units is for LeRobot datasets"),
        (["--recorded-actions", "delta"], "recordings hold absolute actions"),
    ],
)
def test_setting_that_cannot_hold_is_named(refusal, tmp_path, options, cause):
    (tmp_path / "unread.mcap").touch()

    assert cause in refusal("train", tmp_path, "--out", tmp_path / "out", *options)


def test_dataset_of_steps_must_say_which_joints_are_positions(refusal, tmp_path):
    (tmp_path / "meta").mkdir()
    (tmp_path / "meta/info.json").touch()
    options = ["--recorded-actions", "velocity", "--out", tmp_path / "out"]

    assert "Give --absolute" in refusal("train", tmp_path, *options)


def test_init_takes_settings_of_every_type(policy, photos, tmp_path):
    command = ["init", "--policy", "memoact", "--preset", "tiny", "--photos", photos]
    # The first is valid only together with the second.
    changes = ["execute=6", "stride=3", "unet.widths=4,4,8", "measures_time=true"]
    options = [word for change in changes for word in ("--set", change)]
    options += ["--set", "horizon=12", "--actions", "delta", "--reference-steps", 1]
    policy(*command, *options, "--out", tmp_path / "out")
    model = Checkpoint.load(tmp_path / "out").model

    assert (model.config.execute, model.config.stride) == (6, 3)
    assert model.config.unet.widths == (4, 4, 8)
    assert model.config.measures_time is True
    assert model.interface.action_kind == "delta"
    assert model.interface.action.offset[:7] == (0,) * 7


def test_export_changes_no_setting_that_training_rests_on(
    refusal, checkpoint, tmp_path
):
    message = refusal("export", checkpoint, "--set", "horizon=8", "--out", tmp_path)

    assert "horizon is not a setting that can change" in message


def test_checkpoint_never_replaces_another_file(refusal, photos, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")

    assert "not a checkpoint" in refusal("init", "--photos", photos, "--out", notes)
    assert "not a checkpoint" in refusal(
        "train", tmp_path, "--out", notes, "--overwrite"
    )
    assert "not a checkpoint" in refusal("train", tmp_path, "--out", "/")
    assert notes.read_text() == "mine"


def test_checkpoint_that_names_no_policy_or_run_is_recat_and_is_kept(
    refusal, checkpoint, photos, tmp_path
):
    path, described = tmp_path / "plain", describe(checkpoint)
    plain = {key: described[key] for key in ("format", "config", "interface")}
    save_file(load_file(checkpoint), path, {"tactus": json.dumps(plain)})
    (tmp_path / "unread.mcap").touch()

    assert Checkpoint.load(path).policy == "recat"
    assert "--overwrite" in refusal("train", tmp_path, "--out", path)
    assert "--overwrite" in refusal("init", "--photos", photos, "--out", path)


def test_only_a_checkpoint_can_be_exported(refusal, checkpoint, tmp_path):
    save_file({"weight": torch.ones(1)}, tmp_path / "foreign")
    (tmp_path / "cut").write_bytes(checkpoint.read_bytes()[:-100])

    for name in ("foreign", "cut"):
        message = refusal("export", tmp_path / name, "--out", tmp_path / "out")
        assert f"{name} is not a checkpoint" in message


def test_missing_checkpoint_points_to_its_resume_file(refusal, tmp_path):
    command = ["export", tmp_path / "r.safetensors", "--out", tmp_path / "out"]
    assert "r.safetensors does not exist." in refusal(*command)

    (tmp_path / "r.resume.safetensors").touch()
    assert f"export {tmp_path / 'r.resume.safetensors'}" in refusal(*command)


@pytest.mark.parametrize("key", ["backbone", "text_encoder"])
def test_missing_folder_is_not_taken_for_a_hub_name(refusal, photos, tmp_path, key):
    options = ["--set", f"{key}=./nowhere", "--photos", photos, "--reference-steps", 1]

    assert "no such folder" in refusal("init", *options, "--out", tmp_path / "out")


def test_camera_gets_another_source_and_the_rest_stays(checkpoint):
    loaded = Checkpoint.load(checkpoint)
    cameras = ["wrist=hand", "side:512x384:42,20,406,300"]
    options = Namespace(joints=None, action_joints=None, camera=cameras)
    before = loaded.model.interface
    after, sample = on_rig(before, loaded.sample, options)

    side = replace(before.cameras[0], source=(512, 384), crop=(42, 20, 406, 300))
    hand = replace(before.cameras[1], name="hand")
    assert after == replace(before, cameras=(side, hand))
    assert list(sample.sources) == ["hand"]


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--joints=a,b", "the state has 8 values (joint1, "),
        ("--action-joints=a", "Give --action-joints 8 different names"),
        ("--camera=top=side", "The cameras are side, wrist"),
        ("--camera=wrist=side", "`side` stands twice"),
        ("--camera=side:512x384", "trained on the part 21,10,203,150 of 256x192"),
    ],
)
def test_export_guesses_no_name_or_view(refusal, checkpoint, tmp_path, option, cause):
    assert cause in refusal("export", checkpoint, option, "--out", tmp_path / "out")


def test_export_never_replaces_a_folder_of_other_files(refusal, checkpoint, tmp_path):
    (tmp_path / "policy.toml").write_text("insurer = 'mine'")

    assert "new or empty folder" in refusal("export", checkpoint, "--out", tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["insurer = 'mine'"]


def test_export_never_deletes_a_file_kept_in_a_bundle(
    refusal, checkpoint, bundle, tmp_path
):
    copy = shutil.copytree(bundle, tmp_path / "copy")
    (copy / "notes.txt").write_text("mine")

    assert "holds notes.txt" in refusal("export", checkpoint, "--out", copy)
    assert len(list(copy.iterdir())) == len(list(bundle.iterdir())) + 1


def test_missing_or_unreadable_photographs_are_refused(refusal, tmp_path):
    command = ["init", "--photos", tmp_path, "--out", tmp_path / "out"]
    assert "holds no photographs" in refusal(*command)

    (tmp_path / "broken.png").write_text("no picture")
    assert "broken.png as a picture" in refusal(*command)
