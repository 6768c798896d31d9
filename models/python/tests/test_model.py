"""The PyTorch model against itself, in each of its variants."""

from dataclasses import replace

import pytest
import torch
from eager_recat import EagerPolicy

from tactus_policy import settings, untrained
from tactus_policy.errors import InputError
from tactus_policy.recat.compressor import Compressor
from tactus_policy.recat.config import PRESETS
from tactus_policy.recat.decoder import Decoder
from tactus_policy.recat.family import FAMILY
from tactus_policy.recat.model import ReCAT

VARIANTS = {
    "mamba2": {},
    "mamba3": {"memory.rule": "mamba3", "memory_read": "late"},
    "gdn2": {"memory.rule": "gdn2", "memory_read": "adaln"},
    "shallow": {"memory.layers": "MA", "memory.state_width": "5"},
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(params=VARIANTS)
def model(request):
    config = settings.change(PRESETS["tiny"], VARIANTS[request.param])
    model = ReCAT(config, untrained.franka("tiny")).requires_grad_(False)
    FAMILY.seed(model)
    return model


def some_frames(count):
    images = torch.randint(256, (count, 2, 24, 32, 3), dtype=torch.uint8)
    return images, torch.randn(count, 8)


def test_memory_recalls_the_past_and_never_sees_the_future(model):
    frames = torch.randn(1, 100, 16)
    altered = frames.clone()
    altered[0, 40] += 1

    change = (model.memory(altered) - model.memory(frames))[0].abs().amax(1)
    assert change[:40].max() == 0
    assert change[40:].min() > 1e-4


def test_eager_steps_equal_the_scan(model):
    frames = torch.randn(100, 16)
    policy = EagerPolicy(model)

    stepped = torch.cat([policy.remember(z[None]) for z in frames])
    torch.testing.assert_close(stepped, model.memory(frames[None])[0])


def test_a_patch_reaches_the_global_queries_and_its_own_window_only():
    compressor = Compressor(PRESETS["tiny"], cameras=2, channels=8, grid=(4, 3))
    patches = torch.randn(2, 12, 8)
    altered = patches.clone()
    altered[1, 6] += 1  # The second camera's row 1, column 2: the right-hand window.

    queries = compressor.ask()
    changed = (compressor(altered, queries) != compressor(patches, queries))[0].any(1)
    assert changed.tolist() == [False, False, False, True, False, True]


@pytest.mark.parametrize(
    ("read", "attended", "modulated"),
    [
        ("every_block", [0, 1, 2, 3], []),
        ("late", [2, 3], []),
        ("adaln", [], [0, 1, 2, 3]),
    ],
)
def test_memory_enters_the_decoder_only_where_its_read_says(read, attended, modulated):
    decoder = Decoder(replace(PRESETS["tiny"], memory_read=read), actions=8)
    decoder.read_memory.reset_parameters()
    calls = []
    for block in decoder.blocks:
        block.register_forward_pre_hook(lambda _, inputs: calls.append(inputs))

    x, z, time = torch.randn(1, 16, 8), torch.randn(1, 16), torch.rand(1)
    for m in torch.randn(2, 1, 16):
        decoder(x, decoder.condition(z, m), decoder.modulate(time))

    _, reads, terms = zip(*calls, strict=True)
    terms = [torch.cat(block_terms) for block_terms in terms]
    assert [i for i in range(4) if not reads[i].equal(reads[i + 4])] == attended
    assert [i for i in range(4) if not terms[i].equal(terms[i + 4])] == modulated


def test_every_weight_of_a_seeded_model_bears_on_its_actions(model):
    z = model.requires_grad_().encode(*some_frames(8))
    m = model.memory(z[None])[0]
    model.plan(z, m, torch.randn(8, 16, 8), model.schedule()).square().sum().backward()

    idle = [name for name, p in model.named_parameters() if not p.grad.any()]
    assert idle == []


def test_no_tensor_is_made_on_another_device_than_the_models(model):
    """The meta device, like a GPU, refuses to mix with the CPU."""
    policy = EagerPolicy(model.to("meta"))
    z = model.encode(*(values.to("meta") for values in some_frames(40)))
    m = model.memory(z[None])[0]

    assert policy.remember(z[:1]).is_meta
    assert model.plan(z, m, z.new_empty(40, 16, 8), model.schedule()).is_meta


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"memory.layers": "MXM"}, "memory.layers is 'MXM'; give a letter"),
        ({"memory.state_width": "0"}, "memory.state_width is 0; give 1 or more"),
        ({"memory.head_width": "7"}, "memory.head_width is 7; give a divisor of 32"),
        ({"memory.rule": "mamba3", "memory.state_width": "2"}, "give 4 or more"),
        ({"windows": "2,0"}, "windows is .2, 0.; give 1 or more"),
        ({"heads": "3"}, "heads is 3; give a divisor of 16"),
        ({"execute": "14"}, "execute is 14; give at least 3 less than horizon"),
        ({"text_lora_rank": "-1"}, "text_lora_rank is -1; give 0 or more"),
    ],
)
def test_sizes_that_cannot_work_are_refused_by_name(changes, message):
    with pytest.raises(InputError, match=message):
        settings.change(PRESETS["tiny"], changes)
