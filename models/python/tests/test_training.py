"""Training, from recordings that the Rust binary's expert makes."""

import json
import shutil

import pytest
import torch
from mcap.records import Channel, Message, Metadata, Schema
from mcap.stream_reader import StreamReader
from mcap.writer import Writer

from tactus_policy.interface import Channels
from tactus_policy.recordings import read_episode, read_folder
from tactus_policy.training.batches import batches, tick_weights
from tactus_policy.training.loop import fit_interface
from tactus_policy.training.muon import orthogonalise
from tactus_policy.training.recipe import Recipe
from tactus_policy.training.scene import scene_targets

TINY = ("--preset", "tiny", "--threads", "1")


@pytest.fixture(scope="module")
def first(recordings):
    return min(recordings.glob("*.mcap"))


def rewrite(source, target, header=(), outcome=(), drop=lambda topic, tick: False):
    """Copies a recording with other metadata fields and fewer messages."""
    changes = {"tactus.header": header, "tactus.outcome": outcome}
    schemas, channels = {}, {}
    with source.open("rb") as reading, target.open("wb") as writing:
        writer = Writer(writing)
        writer.start()
        for record in StreamReader(reading).records:
            match record:
                case Schema(id=key, name=name, encoding=encoding, data=data):
                    schemas[key] = writer.register_schema(name, encoding, data)
                case Channel(id=key, topic=topic, message_encoding=encoding):
                    schema = schemas[record.schema_id]
                    channels[key] = (
                        topic,
                        writer.register_channel(topic, encoding, schema),
                    )
                case Message(channel_id=key, log_time=time, sequence=tick):
                    if not drop(channels[key][0], tick):
                        writer.add_message(
                            channels[key][1], time, record.data, time, tick
                        )
                case Metadata(name=name) if changes.get(name) is not None:
                    fields = json.loads(record.metadata["json"]) | dict(changes[name])
                    writer.add_metadata(name, {"json": json.dumps(fields)})
        writer.finish()


def test_trained_policy_exports_verifies_and_runs(recordings, policy, tactus, tmp_path):
    checkpoint, bundle = tmp_path / "checkpoint", tmp_path / "bundle"
    command = ["train", recordings, *TINY, "--max-steps", 40, "--out", checkpoint]
    untaught = policy(*command, "--steps", 1)
    taught = policy(*command, "--steps", 120, "--learning-rate", 0.02)
    assert (taught["episodes"], taught["left_out"]) == (3, 0)
    assert taught["action_loss"] < 0.6 * untaught["action_loss"]

    policy("export", checkpoint, "--out", bundle)
    assert tactus("verify", bundle)["action_error"] <= 1e-4
    report = tactus("eval", "--bundle", bundle, "--task", "recall", "--episodes", 1)
    assert report["episodes"] == 1
    assert 0 < report["results"][0]["ticks"] <= 40


def test_one_seed_gives_one_checkpoint(recordings, policy, tmp_path):
    def content(name, seed):
        options = ["--steps", 2, "--seed", seed, "--out", tmp_path / name]
        policy("train", recordings, *TINY, *options)
        return (tmp_path / name).read_bytes()

    assert content("a", seed=1) == content("b", seed=1) != content("c", seed=2)


def test_only_complete_recordings_that_did_not_fail_are_used(first, policy, tmp_path):
    def lost_frame(topic, tick):
        return (topic, tick) == ("/camera/wrist", 30)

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
    assert read_folder(tmp_path)[1] == expected
    report = policy("train", tmp_path, *TINY, "--steps", 1, "--out", tmp_path / "out")
    assert (report["episodes"], report["left_out"]) == (1, 7)


def test_chunk_starts_at_its_own_tick_when_early_actions_are_missing(first, tmp_path):
    def early_action(topic, tick):
        return topic == "/action" and tick < 3

    rewrite(first, tmp_path / "policy.mcap", drop=early_action)
    whole, episode = read_episode(first), read_episode(tmp_path / "policy.mcap")
    interface = fit_interface([episode], max_steps=None)
    recipe = Recipe(episodes_per_step=1, ticks_per_episode=10_000)
    (example,) = next(batches([episode], interface, 16, recipe))

    assert sorted(example.ticks.tolist()) == list(range(3, len(whole.actions)))
    held = torch.cat([whole.actions, whole.actions[-1].expand(16, -1)])
    expected = torch.stack([held[tick : tick + 16] for tick in example.ticks])
    torch.testing.assert_close(interface.action.restore(example.chunks), expected)


def test_ticks_near_a_decision_are_drawn_more_often(first):
    episode = read_episode(first)
    weights = tick_weights(episode, Recipe())

    assert weights[episode.decisions[-1]] > 2 * weights[-1] > 0
    assert weights.sum() == pytest.approx(1)


def test_scene_targets_are_standardised_and_need_a_scene_that_varies(recordings):
    episodes, _ = read_folder(recordings)
    targets = scene_targets(episodes)

    torch.testing.assert_close(targets.std(0), torch.ones(targets.shape[1]))
    assert scene_targets(episodes[:1]) is None


def test_constant_channel_gets_a_usable_scale():
    rows = torch.tensor([[0.3, 0.08, -1.0], [0.3, 0.08, 1.0]])
    channels = Channels.fit(("still", "gripper", "moving"), ("rad", "m", "rad"), rows)

    assert channels.scale == (0.05, 0.005, 1.0)
    assert channels.normalise(rows).tolist() == [[0, 0, -1], [0, 0, 1]]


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


def test_image_size_that_the_backbone_cannot_read_is_refused(
    recordings, refusal, tmp_path
):
    message = refusal(
        "train", recordings, "--preset", "demo", "--out", tmp_path / "out"
    )

    assert "32x24" in message
    assert "multiple of 16" in message


def test_training_that_diverges_writes_no_checkpoint(recordings, refusal, tmp_path):
    options = ["--steps", 20, "--learning-rate", 1e30, "--out", tmp_path / "out"]

    assert "Lower --learning-rate" in refusal("train", recordings, *TINY, *options)
    assert not (tmp_path / "out").exists()
