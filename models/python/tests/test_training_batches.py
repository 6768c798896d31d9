"""Batches hold the right frames and labels, whatever is cached and whoever draws them."""

import tracemalloc
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from training_data import RIG, dataset_of, made_up

from tactus_policy.data.actions import Labels
from tactus_policy.data.frames import DECODERS, FrameCache
from tactus_policy.errors import InputError
from tactus_policy.training.batches import Batches
from tactus_policy.training.fitting import fit_interface
from tactus_policy.training.recipe import Recipe

HORIZON = 4
FRAME_BYTES = 8 * 8 * 3
STREAMING = Recipe(steps=30, episodes_per_step=1, ticks_per_episode=None)


@pytest.fixture
def batches(tmp_path):
    def make(episodes, recipe, capacity=1e9, **fields):
        dataset, labels = dataset_of(episodes, tmp_path), Labels(RIG, HORIZON)
        return Batches(
            frames=stack.enter_context(FrameCache(dataset, tmp_path, capacity)),
            labels=labels,
            interface=fit_interface(dataset, labels, "deviation", None),
            recipe=recipe,
            scenes=torch.arange(len(episodes))[:, None],
            **fields,
        )

    with ExitStack() as stack:
        yield make


def open_files():
    return len(list(Path("/dev/fd").iterdir()))


def shown(example):
    """The episode and the ticks that the example's frames come from."""
    indices, ticks, _ = example.images[:][:, 0, 0, 0].long().T
    assert indices.unique().tolist() == example.scene[:, 0].unique().tolist()
    return int(indices[0]), ticks


def test_progress_is_that_of_the_drawn_ticks(batches):
    episodes = [made_up(0, 17, first_action=2, progress=torch.arange(17.0)[:, None])]
    recipe = replace(STREAMING, ticks_per_episode=3)
    for (example,) in batches(episodes, recipe, stride=2, with_progress=True).after(0):
        assert example.scene[:, 1].tolist() == shown(example)[1][example.drawn].tolist()


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("drawn", [None, 3])
def test_frames_state_and_chunks_belong_to_the_same_ticks(batches, stride, drawn):
    episodes = [made_up(0, 17), made_up(1, 12, first_action=5), made_up(2, 1)]
    recipe = replace(STREAMING, episodes_per_step=2, ticks_per_episode=drawn)
    source = batches(episodes, recipe, capacity=20 * FRAME_BYTES, stride=stride)

    for example in (example for batch in source.after(0) for example in batch):
        index, ticks = shown(example)
        episode, interface = episodes[index], source.interface
        assert ticks[0] < stride
        assert (ticks.diff() == stride).all()
        assert (example.drawn.diff() > 0).all()
        assert example.drawn[-1] == len(ticks) - 1
        assert example.state.equal(interface.state.normalise(episode.state[ticks]))

        rows = ticks[example.drawn] - episode.first_action
        assert rows.min() >= 0
        held = torch.cat([episode.actions, episode.actions[-1].expand(HORIZON, -1)])
        expected = torch.stack([held[row : row + HORIZON] for row in rows])
        assert example.chunks.equal(interface.action.normalise(expected))


def test_streaming_learns_at_every_step_of_one_episode_in_order(batches):
    starts = set()
    for (example,) in batches([made_up(0, 17)], STREAMING, stride=3).after(0):
        _, ticks = shown(example)
        assert ticks[example.drawn].tolist() == list(range(ticks[0], 17, 3))
        assert example.weights.tolist() == pytest.approx([1] * len(ticks))
        starts.add(int(ticks[0]))

    assert starts == {0, 1, 2}


def test_ticks_near_a_decision_are_drawn_more_often_or_weigh_more(batches):
    episode = made_up(0, 100, decisions=(50,))
    (streamed,) = next(batches([episode], STREAMING).after(0))
    assert streamed.weights[50] > 2 * streamed.weights[0] > 0
    assert streamed.weights.mean() == pytest.approx(1)

    source = batches([episode], replace(STREAMING, ticks_per_episode=8))
    drawn = torch.cat([example.drawn for (example,) in source.after(0)])
    near = ((drawn >= 46) & (drawn < 62)).float().mean()
    assert 0.3 < near < 0.5  # 0.16 if drawn evenly


def test_processes_share_each_batch_and_every_pass_has_each_episode_once(batches):
    episodes = [made_up(index, 2) for index in range(6)]
    alone = batches(episodes, Recipe(episodes_per_step=4))
    order = [index for step in (1, 2, 3) for index in alone.share(step)]

    assert sorted(order[:6]) == sorted(order[6:]) == list(range(6))
    assert order[:6] != order[6:]
    first, second = (replace(alone, process=i, processes=2) for i in range(2))
    assert sorted(first.share(2) + second.share(2)) == sorted(alone.share(2))

    noise = [(next(b.after(0)), torch.rand(4))[1] for b in (first, second, first)]
    assert noise[0].equal(noise[2])
    assert not noise[0].equal(noise[1])


def test_cache_decodes_once_what_fits_and_leaves_no_file_open(batches, tmp_path):
    decoded = Counter()

    def counted(episode):
        def frames():
            decoded[episode.name] += 1
            return episode.frames()

        return replace(episode, frames=frames)

    episodes = [counted(made_up(index, 10)) for index in range(5)]
    source = batches(episodes, replace(STREAMING, steps=100), 25 * FRAME_BYTES)
    before = open_files()
    for _ in source.after(0):
        assert open_files() <= before + 2 * DECODERS + 2

    assert sorted(decoded.values()) == [1, 1, 20, 20, 20]
    assert list(tmp_path.iterdir()) == []


def test_memory_holds_no_episode_of_frames(batches):
    side, ticks = 224, 200
    camera = replace(RIG.cameras[0], size=(side, side))
    episode = made_up(
        0,
        ticks,
        rig=replace(RIG, cameras=(camera,)),
        frames=lambda: (np.full((1, side, side, 3), t, np.uint8) for t in range(ticks)),
    )
    source = batches([episode], replace(STREAMING, steps=1))

    # It sees NumPy's memory, in which the frames arrive.
    tracemalloc.start()
    (example,) = next(source.after(0))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20 * side * side * 3
    assert example.images[::64].amax((1, 2, 3, 4)).tolist() == [0, 64, 128, 192]


def test_episode_whose_frames_run_out_is_named(batches):
    episode = made_up(0, 10, frames=made_up(0, 9).frames)

    with pytest.raises(InputError, match="10 frames of episode 0"):
        next(batches([episode], STREAMING).after(0))


def test_episode_with_values_that_are_not_finite_is_left_out(tmp_path):
    broken = made_up(1, 5)
    broken.actions[2, 0] = torch.nan

    dataset = dataset_of([made_up(0, 5), broken], tmp_path)
    assert dataset.left_out == {"with joint values that are not finite": 1}
