"""Labels of every kind of action lead back to the recorded targets."""

from dataclasses import replace
from itertools import product

import pytest
import torch
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from training_data import JOINTS, RIG, dataset_of, made_up

from tactus_policy.arguments import ACTION_KINDS
from tactus_policy.data.actions import Labels, absolute_joints
from tactus_policy.data.episodes import Joints
from tactus_policy.data.recordings import read_episode
from tactus_policy.errors import InputError
from tactus_policy.export import Direct, write_bundle
from tactus_policy.interface import Observations
from tactus_policy.training.fitting import fit_interface

HORIZON = 6
GRIPPER = ("gripper",)


def positions(kind, chunk, joints):
    """The table in docs/bundles.md, with the gripper absolute."""
    arm = {
        "absolute": chunk,
        "relative": joints + chunk,
        "delta": joints + chunk.cumsum(0),
        "velocity": joints + chunk.cumsum(0) / RIG.rate_hz,
    }[kind]
    return torch.cat([arm[:, :2], chunk[:, 2:]], 1)


@pytest.mark.parametrize(("recorded", "kind"), list(product(ACTION_KINDS, repeat=2)))
def test_chunk_leads_to_the_recorded_targets_and_then_holds(recorded, kind, tmp_path):
    episode = made_up(0, 12, first_action=2)
    (entry,) = dataset_of([episode], tmp_path).episodes
    ticks = torch.arange(2, 12)
    chunks = Labels(RIG, HORIZON, kind, recorded, GRIPPER).chunks(entry, ticks)

    for tick, chunk in zip(ticks, chunks, strict=True):
        rows = episode.actions[tick - 2 :][:HORIZON]
        own = episode.state[tick : tick + len(rows)]
        targets = positions(recorded, rows, own if recorded == "relative" else own[0])
        held = torch.cat([targets, targets[-1].expand(HORIZON - len(rows), -1)])
        torch.testing.assert_close(positions(kind, chunk, own[0]), held)


@pytest.mark.parametrize("kind", ACTION_KINDS[1:])
def test_daemon_turns_labels_into_the_experts_targets(
    kind, recordings, tactus, tmp_path
):
    demonstration = read_episode(min(recordings.glob("*.mcap")))
    dataset = dataset_of([demonstration], tmp_path)
    labels = Labels(dataset.rig, 16, kind, absolute=GRIPPER)
    interface = fit_interface(dataset, labels, "deviation", max_steps=16)
    chunk = labels.chunks(dataset.episodes[0], torch.tensor([0]))
    normalised = interface.action.normalise(chunk)

    # The policy knows the first label by heart, and starts where the expert did.
    images = torch.from_numpy(next(iter(demonstration.frames())))[None]
    write_bundle(
        tmp_path / "bundle",
        interface=interface,
        example=Observations(images, demonstration.state[:1], {}),
        horizon=16,
        execute=12,
        sampler=Direct(),
        denoise=lambda state: normalised + 0 * state,
    )
    options = ["--task", "recall", "--seed", 7, "--record", tmp_path / "run"]
    tactus("eval", "--bundle", tmp_path / "bundle", *options)

    (path,) = (tmp_path / "run").glob("*.mcap")
    with path.open("rb") as file:
        messages = make_reader(file, decoder_factories=[DecoderFactory()])
        sent = {
            message.sequence: list(content.position)
            for _, _, message, content in messages.iter_decoded_messages(["/action"])
        }
    ticks = list(range(1, 12))
    expected = demonstration.actions[ticks]
    assert (expected[-1] - demonstration.state[0]).abs().max() > 0.05
    found = torch.tensor([sent[tick] for tick in ticks])
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("kind", ACTION_KINDS)
def test_labels_are_standardised_or_fill_their_range(kind, tmp_path):
    dataset = dataset_of([made_up(index, 200) for index in range(3)], tmp_path)
    labels = Labels(RIG, HORIZON, kind, absolute=GRIPPER)
    chunks = [labels.chunks(entry, torch.arange(200)) for entry in dataset.episodes]
    rows = torch.cat(chunks).flatten(0, 1)

    standard = fit_interface(dataset, labels, "deviation", None).action.normalise(rows)
    assert standard.mean(0).tolist() == pytest.approx([0] * 3, abs=0.03)
    assert standard.std(0).tolist() == pytest.approx([1] * 3, abs=0.03)
    ranged = fit_interface(dataset, labels, "range", None).action.normalise(rows)
    assert ranged.amin(0).tolist() == pytest.approx([-1] * 3, abs=1e-4)
    assert ranged.amax(0).tolist() == pytest.approx([1] * 3, abs=1e-4)


def test_joint_that_never_moves_gets_a_scale_that_suits_the_kind(tmp_path):
    still = torch.tensor([[0.3, -1.0, 0.08]]).repeat(5, 1)
    dataset = dataset_of([made_up(0, 5, state=still, actions=still)], tmp_path)

    def scale(kind):
        labels = Labels(RIG, HORIZON, kind, absolute=GRIPPER)
        return fit_interface(dataset, labels, "deviation", None).action.scale

    assert scale("absolute") == scale("velocity") == (0.05, 0.05, 0.005)
    assert scale("delta") == pytest.approx((0.005, 0.005, 0.005))


def test_grippers_stay_absolute_unless_told_otherwise():
    joints = Joints(("elbow", "left_gripper", "finger"), ("rad", "rad", "m"))

    assert absolute_joints(joints, None) == ("left_gripper", "finger")
    assert absolute_joints(joints, ()) == ()
    with pytest.raises(InputError, match="no joint thumb"):
        absolute_joints(joints, ("thumb",))


def test_steps_of_a_joint_that_is_not_measured_are_refused():
    rig = replace(RIG, state=replace(JOINTS, names=("elbow", "other", "gripper")))

    assert Labels(rig, HORIZON).converted == []
    with pytest.raises(InputError, match="the state has no wrist"):
        Labels(rig, HORIZON, "delta")
