"""The PyTorch model against its oracles and against itself."""

import pytest
import torch
from transformers import Mamba2Config
from transformers.models.mamba2.modeling_mamba2 import Mamba2Mixer

from tactus_policy.checkpoint import Checkpoint
from tactus_policy.recat.compressor import Compressor
from tactus_policy.recat.config import PRESETS, StackConfig
from tactus_policy.recat.eager import EagerPolicy
from tactus_policy.recat.mamba import Mamba2

CHUNK = 16


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def mixers():
    """Our layer and the one in transformers, with the same random weights."""
    config = Mamba2Config(
        hidden_size=32,
        expand=2,
        head_dim=16,
        num_heads=4,
        n_groups=1,
        state_size=8,
        chunk_size=8,
        num_hidden_layers=1,
    )
    oracle = Mamba2Mixer(config, layer_idx=0).eval()
    for parameter in oracle.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)

    sizes = StackConfig(expand=2, head_width=16, state_width=8, scan_chunk=CHUNK)
    ours = Mamba2(32, sizes, longest_span=100)
    ours.load_state_dict(oracle.state_dict())
    return ours, oracle


@pytest.mark.parametrize("length", [1, 7, CHUNK, CHUNK + 1, 100])
def test_mamba2_scan_equals_the_layer_in_transformers(mixers, length):
    ours, oracle = mixers
    sequence = torch.randn(2, length, 32, requires_grad=True)
    found, expected = ours(sequence), oracle(sequence)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)

    direction = torch.randn_like(found)
    gradients = [torch.autograd.grad(y, sequence, direction) for y in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_mamba2_steps_equal_the_layer_in_transformers(mixers):
    ours, oracle = mixers
    sequence = torch.randn(1, 50, 32)

    state, outputs = ours.initial_state().values(), []
    for token in sequence.unbind(1):
        output, *state = ours.step(token, *state)
        outputs.append(output)
    found = torch.stack(outputs, 1)
    torch.testing.assert_close(found, oracle(sequence), atol=1e-5, rtol=1e-5)


def test_memory_recalls_the_past_and_never_sees_the_future(checkpoint):
    memory = Checkpoint.load(checkpoint).model.memory
    frames = torch.randn(1, 100, 16)
    altered = frames.clone()
    altered[0, 40] += 1

    change = (memory(altered) - memory(frames))[0].abs().amax(1)
    assert change[:40].max() == 0
    assert change[40:].min() > 1e-4


def test_eager_steps_equal_the_scan(checkpoint):
    model = Checkpoint.load(checkpoint).model
    frames = torch.randn(100, 16)
    policy = EagerPolicy(model)

    stepped = torch.cat([policy.remember(z[None]) for z in frames])
    torch.testing.assert_close(stepped, model.memory(frames[None])[0])


def test_a_patch_reaches_the_global_queries_and_its_own_window_only():
    compressor = Compressor(PRESETS["tiny"], cameras=2, channels=8, grid=(4, 3))
    patches = torch.randn(2, 12, 8)
    altered = patches.clone()
    altered[1, 6] += 1  # The second camera's row 1, column 2: the right-hand window.

    changed = (compressor(altered) != compressor(patches))[0].any(1)
    assert changed.tolist() == [False, False, False, True, False, True]


def test_every_weight_of_a_seeded_model_bears_on_its_actions(checkpoint):
    loaded = Checkpoint.load(checkpoint)
    model = loaded.model.requires_grad_()
    z = model.encode(loaded.sample.images[:8], loaded.sample.state[:8])
    m = model.memory(z[None])[0]
    model.plan(z, m, torch.randn(8, 16, 8), model.schedule()).square().sum().backward()

    idle = [name for name, p in model.named_parameters() if not p.grad.any()]
    assert idle == []
