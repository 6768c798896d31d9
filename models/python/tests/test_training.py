"""Training, from recordings that the Rust binary's expert makes."""

import shutil
import tomllib
from argparse import Namespace
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
from training_data import TINY, rewrite, shorten

from tactus_policy.checkpoint import Checkpoint
from tactus_policy.data.dataset import gather
from tactus_policy.data.recordings import Recordings, read_episode
from tactus_policy.data.renaming import on_rig
from tactus_policy.errors import InputError
from tactus_policy.recat import family as recat
from tactus_policy.training.muon import orthogonalise
from tactus_policy.training.scene import scene_targets


@pytest.fixture(scope="module")
def short(recordings, tmp_path_factory):
    return shorten(recordings, tmp_path_factory.mktemp("short"))


@pytest.fixture(scope="module")
def first(short):
    return min(short.glob("*.mcap"))


def test_trained_policy_exports_verifies_and_runs(short, policy, tactus, tmp_path):
    checkpoint, bundle = tmp_path / "checkpoint", tmp_path / "bundle"
    command = ["train", short, *TINY, "--max-steps", 30, "--actions", "relative"]
    command += ["--set", "encoder.layers=M", "--set", "memory.layers=MA"]
    command += ["--set", "decoder_blocks=1", "--set", "recipe.warm_up_steps=5"]
    untaught = policy(*command, "--steps", 1, "--out", tmp_path / "untaught")
    taught = policy(
        *command, "--steps", 120, "--learning-rate", 0.02, "--out", checkpoint
    )
    assert (taught["episodes"], taught["left_out"]) == (3, 0)
    assert taught["action_loss"] < 0.6 * untaught["action_loss"]

    # As if the data had named a camera and the joints otherwise than the rig does.
    loaded = Checkpoint.load(checkpoint)
    rig = loaded.model.interface
    names = Namespace(
        joints=tuple("abcdefgh"), action_joints=None, camera=["wrist=hand"]
    )
    loaded.model.interface, _ = on_rig(rig, loaded.sample, names)
    loaded.save(checkpoint)
    options = ["--joints", ",".join(rig.state.names), "--camera", "hand=wrist"]

    policy("export", checkpoint, "--set", "sampler_steps=2", *options, "--out", bundle)
    manifest = tomllib.loads((bundle / "policy.toml").read_text())
    assert manifest["sampler"]["steps"] == 2
    assert manifest["action"]["kind"] == "relative"
    assert manifest["action"]["absolute"] == ["gripper"]
    assert tactus("verify", bundle)["action_error"] <= 1e-4
    report = tactus("eval", "--bundle", bundle, "--task", "recall", "--episodes", 1)
    assert report["episodes"] == 1
    assert 0 < report["results"][0]["ticks"] <= 30


def test_one_seed_gives_one_checkpoint_whatever_is_cached(short, policy, tmp_path):
    def content(name, *options):
        policy("train", short, *TINY, "--steps", 2, *options, "--out", tmp_path / name)
        return (tmp_path / name).read_bytes()

    assert content("a", "--seed", 1) == content("b", "--seed", 1, "--cache-gb", 0)
    content("c", "--seed", 2)
    a, c = (Checkpoint.load(tmp_path / name).model.decoder.head.weight for name in "ac")
    assert not a.equal(c)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "c"]


def test_strided_policy_keeps_one_observation_for_each_step_of_memory(
    first, short, policy, tmp_path
):
    options = ["--policy", "memoact", "--set", "stride=4", "--reference-steps", 3]
    policy("train", short, *TINY, *options, "--steps", 1, "--out", tmp_path / "out")
    loaded, episode = Checkpoint.load(tmp_path / "out"), read_episode(first)

    assert loaded.policy == "memoact"
    assert loaded.sample.state.equal(episode.state[[0, 4, 8]])
    assert (loaded.sample.images[2].numpy() == list(episode.frames())[8]).all()


def test_each_episode_brings_its_instruction_and_none_may_lack_one(
    recordings, policy, refusal, monkeypatch, tmp_path
):
    seen = set()

    def objective(model, scene_width):
        made = recat.Objective(model, scene_width)
        made.register_forward_pre_hook(
            lambda _, given: seen.update(example.instruction for example in given[0])
        )
        return made

    def check(model, text):
        if text == "too long":
            raise InputError(text)

    # A model that claims to read them spares this test a language model.
    reading = replace(
        recat.FAMILY,
        objective=objective,
        reads_language=lambda config: True,
        check_instruction=check,
    )
    monkeypatch.setattr(recat, "FAMILY", reading)
    told = shorten(recordings, tmp_path / "told", 5, {"instruction": "lift it"})
    untold = shorten(recordings, tmp_path / "untold", 5, {"instruction": None})
    command = ["train", told, untold, *TINY, "--steps", 2, "--out", tmp_path / "out"]

    assert f"{min(untold.iterdir())} has none" in refusal(*command)
    assert "error: too long" in refusal(*command, "--instruction", "too long")
    assert not seen
    policy(*command, "--instruction", "drop it")
    assert seen == {"lift it", "drop it"}


def test_only_complete_recordings_that_did_not_fail_are_used(first, policy, tmp_path):
    def lost_frame(topic, tick):
        return (topic, tick) == ("/camera/wrist", 10)

    rewrite(first, tmp_path / "unlabelled.mcap", outcome={"success": None})
    rewrite(first, tmp_path / "failed.mcap", outcome={"success": False})
    rewrite(first, tmp_path / "late.mcap", outcome={"lost_ticks": 1})
    rewrite(first, tmp_path / "lossy.mcap", drop=lost_frame)
    rewrite(first, tmp_path / "no-outcome.mcap", outcome=None)
    content = first.read_bytes()
    (tmp_path / "killed.mcap").write_bytes(content[: len(content) // 2])
    (tmp_path / "empty.mcap").touch()
    flipped = bytearray(content)
    flipped[len(content) // 2] ^= 0xFF
    (tmp_path / "flipped.mcap").write_bytes(flipped)

    expected = {"damaged": 1, "failed": 1, "with gaps": 2, "unfinished": 3}
    assert gather([Recordings(tmp_path)], tmp_path).left_out == expected
    report = policy("train", tmp_path, *TINY, "--steps", 1, "--out", tmp_path / "out")
    assert (report["episodes"], report["left_out"]) == (1, 7)


def test_faults_dry_runs_and_waits_are_left_out_but_an_operators_stop_is_not(
    first, tmp_path
):
    stopped = {"success": None, "fault": False, "reason": "stopped"}
    rewrite(first, tmp_path / "stopped.mcap", outcome=stopped)
    rewrite(first, tmp_path / "fault.mcap", outcome=stopped | {"fault": True})
    rewrite(first, tmp_path / "waited.mcap", outcome={"waited_ticks": 1})
    rewrite(first, tmp_path / "dry.mcap", header={"dry_run": True})
    dataset = gather([Recordings(tmp_path)], tmp_path)

    assert [e.name for e in dataset.episodes] == [str(tmp_path / "stopped.mcap")]
    reasons = ["ended by a fault", "from a dry run", "with waits for a plan"]
    assert dataset.left_out == dict.fromkeys(reasons, 1)
    # As an example of what the rig shows, a dry run is as good as any.
    assert read_episode(tmp_path / "dry.mcap").rig == dataset.rig


@pytest.mark.parametrize(
    "run_out",
    [
        lambda: torch.empty(1 << 60, dtype=torch.uint8),
        lambda: bytearray(1 << 60),
        Mock(side_effect=torch.OutOfMemoryError("CUDA out of memory.")),
    ],
)
def test_running_out_of_memory_gets_advice(
    run_out, short, refusal, monkeypatch, tmp_path
):
    monkeypatch.setattr(recat.Objective, "forward", lambda *_: run_out())
    message = refusal("train", short, *TINY, "--out", tmp_path / "out")

    assert "error: there is not enough memory" in message
    assert "lower recipe.episodes_per_step" in message


def test_first_action_keeps_its_tick_when_early_ones_are_missing(first, tmp_path):
    def early_action(topic, tick):
        return topic == "/action" and tick < 3

    rewrite(first, tmp_path / "policy.mcap", drop=early_action)
    whole, episode = read_episode(first), read_episode(tmp_path / "policy.mcap")

    assert episode.first_action == 3
    assert episode.actions.equal(whole.actions[3:])


def test_count_trains_with_its_own_words_and_its_progress(
    policy, refusal, tactus, tmp_path
):
    task = ["--task", "count", "--episodes", 2, "--image-size", "32x24"]
    tactus(
        "demonstrate", *task, "--instruction", "Scoop 3 times!", "--record", tmp_path
    )
    left = read_episode(tmp_path / "episode-000001.mcap").progress.argmax(1)
    assert left.unique_consecutive().tolist() == [3, 2, 1, 0]

    command = ["train", tmp_path, *TINY, "--steps", 2, "--set", "text_encoder=words"]
    assert "trains whole" in refusal(
        *command, "--set", "text_lora_rank=2", "--out", "x"
    )
    policy(*command, "--out", tmp_path / "checkpoint")
    model = Checkpoint.load(tmp_path / "checkpoint").model
    assert model.config.vocabulary == ("3", "scoop", "times")
    assert model.instructor.tokenise(["times, SCOOP"])[0][0, :3].tolist() == [4, 3, 0]
    with pytest.raises(InputError, match="does not know"):
        model.prompt(["scoop 4 times"])


def test_scene_targets_are_standardised_and_need_a_scene_that_varies(short, tmp_path):
    episodes = gather([Recordings(short)], tmp_path).episodes
    targets = scene_targets(episodes)

    assert targets.shape[1] > 0
    torch.testing.assert_close(targets.std(0), torch.ones(targets.shape[1]))
    assert scene_targets(episodes[:1]).shape == (1, 0)


@pytest.mark.parametrize("shape", [(3, 16, 40), (3, 40, 16)])
def test_muon_evens_out_singular_values(shape):
    generator = torch.Generator().manual_seed(0)
    matrices = torch.randn(shape, generator=generator) * torch.logspace(0, 1, shape[2])
    values = torch.linalg.svdvals(orthogonalise(matrices))

    assert values.min() > 0.6
    assert values.max() < 1.3


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"header": {"rate_hz": 30.0}}, "has rate_hz 30.0"),
        ({"header": {"format": 2}}, "its format is 2"),
        ({"header": None}, "tactus.header"),
    ],
)
def test_recording_that_does_not_fit_is_named(first, refusal, tmp_path, changes, cause):
    shutil.copy(first, tmp_path / "a.mcap")
    rewrite(first, tmp_path / "odd.mcap", **changes)

    message = refusal("train", tmp_path, "--out", tmp_path / "out")
    assert "odd.mcap" in message
    assert cause in message


def test_folder_of_failures_is_refused_with_the_count(first, refusal, tmp_path):
    rewrite(first, tmp_path / "failed.mcap", outcome={"success": False})

    assert "(1 failed)" in refusal("train", tmp_path, "--out", tmp_path / "out")


def test_image_size_that_the_backbone_cannot_read_is_refused(short, refusal, tmp_path):
    message = refusal("train", short, "--preset", "demo", "--out", tmp_path / "out")

    assert "32x24" in message
    assert "multiple of 16 with --image-size" in message


def test_training_that_diverges_writes_no_checkpoint(short, refusal, tmp_path):
    options = ["--steps", 20, "--learning-rate", 1e30, "--out", tmp_path / "out"]

    assert "Lower --learning-rate" in refusal("train", short, *TINY, *options)
    assert not (tmp_path / "out").exists()
