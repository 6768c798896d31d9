"""What MemoAct's training minimises."""

from dataclasses import replace

import pytest
import torch
from diffusers import DDPMScheduler

from tactus_policy.data.spool import Spool
from tactus_policy.memoact.config import PRESETS, MemoryConfig, SamplerConfig
from tactus_policy.memoact.family import FAMILY
from tactus_policy.memoact.model import MemoAct
from tactus_policy.memoact.objective import Objective
from tactus_policy.training.example import TrainingExample
from tactus_policy.untrained import franka

STEPS = 40


@pytest.fixture
def example(tmp_path):
    torch.manual_seed(0)
    images = torch.randint(256, (STEPS, 2, 24, 32, 3), dtype=torch.uint8)
    return TrainingExample(
        images=Spool(tmp_path).keep(images),
        state=torch.randn(STEPS, 8),
        drawn=torch.arange(STEPS),
        chunks=2 * torch.rand(STEPS, 8, 8) - 1,
        weights=torch.ones(STEPS),
        instruction=None,
        scene=torch.randn(STEPS, 3),
    )


def objective(**changes):
    return Objective(MemoAct(replace(PRESETS["tiny"], **changes), franka("tiny")), 3)


def test_paper_preset_streams_one_episode_a_batch_and_predicts_the_noise():
    preset = FAMILY.presets["paper"]

    assert preset.recipe.episodes_per_step == 1
    assert preset.recipe.ticks_per_episode is None
    assert (preset.config.sampler.prediction, preset.config.loss) == ("epsilon", "mse")


@pytest.mark.parametrize("prediction", ["epsilon", "sample"])
def test_prediction_that_the_sampler_turns_into_the_chunk_has_no_loss(
    example, prediction, monkeypatch
):
    losses = objective(sampler=SamplerConfig(prediction=prediction))
    schedule = DDPMScheduler(100, beta_schedule="squaredcos_cap_v2").alphas_cumprod

    def oracle(x, time):
        signal = schedule[time.long()][:, None, None]
        noise = (x - signal.sqrt() * example.chunks) / (1 - signal).sqrt()
        return noise if prediction == "epsilon" else example.chunks

    assert losses([example])["action"] > 0.1
    monkeypatch.setattr(losses.model.unet, "time_term", lambda time: time)
    monkeypatch.setattr(losses.model.unet, "condition_term", lambda fused: 0)
    monkeypatch.setattr(losses.model.unet, "forward", oracle)
    assert losses([example])["action"] < 1e-9


def test_each_episode_of_a_batch_is_conditioned_on_its_own_earlier_steps(example):
    losses = objective()
    model, seen = losses.model, []
    losses.scene_head.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    drawn = torch.tensor([0, 17, 39])
    other = replace(
        example,
        state=-example.state,
        drawn=drawn,
        chunks=example.chunks[drawn],
        weights=torch.ones(3),
        scene=example.scene[drawn],
    )

    losses([example, other])

    alone = [
        model.memory(model.encode(e.images[:], e.state))[e.drawn]
        for e in (example, other)
    ]
    torch.testing.assert_close(seen[0], torch.cat(alone))


def test_dropout_empties_the_bank_of_about_its_share_of_the_steps(example):
    losses = objective(memory_dropout=0.25)
    seen = []
    losses.scene_head.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))

    losses([example] * 5)

    tokens = losses.model.encode(example.images[:], example.state)
    bare = (seen[0].view(5, STEPS, -1) == tokens).all(2)[:, 1:]
    assert 0.15 < bare.float().mean() < 0.35


@pytest.mark.parametrize("kind", ["memoact", "fifo", "merge", "none"])
def test_action_loss_reaches_every_weight(example, kind):
    losses = objective(memory=MemoryConfig(kind=kind, heads=2))
    losses([example])["action"].backward()

    idle = [n for n, p in losses.model.named_parameters() if not p.grad.any()]
    assert not idle


def test_long_episode_read_in_blocks_has_the_same_gradients(example, monkeypatch):
    losses = objective()

    def gradients():
        torch.manual_seed(1)
        return torch.autograd.grad(losses([example])["action"], weights)

    weights = list(losses.model.parameters())
    at_once = gradients()
    three_steps = example.images[:3].numel()
    monkeypatch.setattr("tactus_policy.memoact.objective.BLOCK_BYTES", three_steps)
    torch.testing.assert_close(gradients(), at_once)


def test_sampler_never_clips_an_action_that_training_saw(example):
    losses = objective()
    losses([example])
    assert losses.model.action_bound == 1

    losses([replace(example, chunks=torch.full_like(example.chunks, -3.5))])
    losses([example])
    assert losses.model.action_bound == 3.5
