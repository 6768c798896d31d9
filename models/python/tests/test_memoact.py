"""MemoAct's parts in PyTorch, against other implementations and the paper's rules."""

import ast
import math
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import TypedDict

import pytest
import torch
from torch import nn

from tactus_policy.bank import TokenBank
from tactus_policy.errors import InputError
from tactus_policy.memoact import Consolidation, MemoryConfig
from tactus_policy.memoact.config import PRESETS, SamplerConfig, UNetConfig
from tactus_policy.memoact.layers import CausalLayer, QueryLayer
from tactus_policy.memoact.unet import Block, UNet

WIDTH = 16
BANKS = ("memoact", "fifo", "merge")
LEROBOT = Path(__file__).parents[3] / "target/peers/lerobot/conda"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def step_by_step(memory, tokens):
    """Returns the fused tokens, and the number of merges."""
    bank = TokenBank(WIDTH, *memory.capacities, summarise=memory.summariser)
    fused, merges = [], 0
    for token in tokens.split(1):
        fused.append(memory.remember(token, *bank.read())["fused"])
        merges += bank.insert(token) >= 0
    return torch.cat(fused), merges


@pytest.mark.parametrize(
    ("config", "steps", "merges"),
    [
        (MemoryConfig(), 70, 14),
        (MemoryConfig(kind="fifo"), 30, 0),
        (MemoryConfig(kind="merge"), 30, 16),
        (MemoryConfig(short=5, long=2, group=2), 21, 6),
        (MemoryConfig(short=2, long=3, group=1, temporal_layers=0), 12, 7),
        (MemoryConfig(long=0), 12, 0),
        (MemoryConfig(), 2, 0),
    ],
)
def test_whole_episode_equals_step_by_step_in_values_and_gradients(
    config, steps, merges
):
    memory = Consolidation(WIDTH, config)
    tokens = torch.randn(steps, WIDTH, requires_grad=True)
    direction = torch.randn(steps, WIDTH)
    leaves = [tokens, *memory.parameters()]

    whole = memory(tokens)
    stepped, merged = step_by_step(memory, tokens)

    assert merged == merges
    torch.testing.assert_close(whole, stepped)
    gradients = [
        torch.autograd.grad(fused, leaves, direction, materialize_grads=True)
        for fused in (whole, stepped)
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_banks_fill_as_in_the_paper_and_first_merge_at_the_31st_token():
    memory = Consolidation(WIDTH)
    tokens = torch.randn(60, WIDTH)
    summaries = memory.summariser(tokens.view(-1, 3, WIDTH))
    banks, masks = memory.replay(tokens)

    sizes = {0: (0, 0), 6: (6, 0), 7: (4, 1), 9: (6, 1), 10: (4, 2), 28: (4, 8)}
    for inserts, (short, long) in (sizes | {30: (6, 8)}).items():
        held = torch.cat([summaries[:long], tokens[inserts - short : inserts]])
        assert masks[inserts].sum() == short + long
        torch.testing.assert_close(banks[inserts, : short + long], held)

    at = int(torch.cosine_similarity(summaries[:7], summaries[1:8]).argmax())
    mean = summaries[at : at + 2].mean(0, keepdim=True)
    held = torch.cat([summaries[:at], mean, summaries[at + 2 : 9], tokens[27:31]])
    torch.testing.assert_close(banks[31, :12], held)
    assert masks.sum(1).max() == 14


@pytest.mark.parametrize("kind", BANKS)
def test_first_token_reaches_the_last_step_except_through_a_fifo(kind):
    tokens = torch.randn(60, WIDTH, requires_grad=True)
    fused = Consolidation(WIDTH, MemoryConfig(kind=kind))(tokens)
    fused[50].backward(torch.randn(WIDTH))

    reached = tokens.grad.any(1).nonzero()[:, 0].tolist()
    assert reached == list(range(36 if kind == "fifo" else 0, 51))


@torch.no_grad()
@pytest.mark.parametrize("kind", BANKS)
def test_empty_places_are_not_read_and_an_empty_bank_leaves_the_token(kind):
    memory = Consolidation(WIDTH, MemoryConfig(kind=kind))
    tokens = torch.randn(10, WIDTH)
    banks, masks = memory.replay(tokens)
    littered = banks + (1 - masks[..., None]) * torch.randn_like(banks)

    fused = memory.fuse(tokens, littered, masks)
    torch.testing.assert_close(fused, memory(tokens))
    assert torch.equal(fused[0], tokens[0])


@torch.no_grad()
def test_shut_gate_passes_the_token_and_open_gate_what_was_retrieved():
    gated = Consolidation(WIDTH, MemoryConfig(kind="merge"))
    ungated = Consolidation(WIDTH, MemoryConfig(kind="fifo"))
    ungated.load_state_dict(gated.state_dict(), strict=False)
    tokens = torch.randn(10, WIDTH)

    gated.gate[-1].bias.fill_(-50)
    torch.testing.assert_close(gated(tokens), tokens)
    gated.gate[-1].bias.fill_(50)
    torch.testing.assert_close(gated(tokens), ungated(tokens))


@torch.no_grad()
def test_summary_depends_on_the_order_of_its_group():
    summarise = Consolidation(WIDTH).summariser
    group = torch.randn(3, WIDTH)

    assert (summarise(group) - summarise(group.flip(0))).abs().max() > 0.01


@torch.no_grad()
def test_causal_layer_equals_pytorchs_encoder_layer():
    ours = CausalLayer(WIDTH, 4, 32)
    theirs = nn.TransformerEncoderLayer(
        WIDTH, 4, 32, 0.0, nn.functional.silu, batch_first=True, norm_first=True
    )
    ours.qkv.weight = theirs.self_attn.in_proj_weight
    ours.out = theirs.self_attn.out_proj
    ours.feed_forward.network[0] = theirs.linear1
    ours.feed_forward.network[2] = theirs.linear2
    tokens = torch.randn(3, 9, WIDTH)

    mask = nn.Transformer.generate_square_subsequent_mask(9)
    torch.testing.assert_close(ours(tokens), theirs(tokens, mask))


@torch.no_grad()
@pytest.mark.parametrize("queries", [1, 3])
def test_query_layer_equals_pytorchs_cross_attention(queries):
    ours = QueryLayer(WIDTH, 24, heads=4, head_width=4, hidden=32)
    theirs = nn.MultiheadAttention(WIDTH, 4, kdim=24, vdim=24, batch_first=True)
    theirs.q_proj_weight = ours.query.weight
    theirs.in_proj_bias[:WIDTH] = ours.query.bias
    theirs.k_proj_weight, theirs.v_proj_weight = ours.key.weight, ours.value.weight
    theirs.out_proj = ours.out
    query, source = torch.randn(queries, WIDTH), torch.randn(3, 9, 24)
    bias = torch.randn(3, 4, 9)

    normed = ours.norm(query).expand(3, -1)[:, None]
    read, _ = theirs(normed, source, source, attn_mask=bias.view(12, 1, 9))
    expected = ours.feed_forward(query + read[:, 0])
    torch.testing.assert_close(ours(query, source, bias), expected)


def lerobot_unet(widths, joints, condition_width):
    """LeRobot's own classes, without the ten seconds that importing it takes."""
    pattern = "lib/*/site-packages/lerobot/policies/diffusion/modeling_diffusion.py"
    source = next(LEROBOT.glob(pattern), None)
    assert source, "run tests/peers/lerobot/setup"
    tree = ast.parse(source.read_text())
    tree.body = [
        node
        for node in tree.body
        if isinstance(node, ast.ClassDef) and re.search("1d|PosEmb|Kwargs", node.name)
    ]
    scope = {
        "DiffusionConfig": None,
        "Tensor": torch.Tensor,
        "TypedDict": TypedDict,
        "_action_dim": lambda config: joints,
        "einops": SimpleNamespace(rearrange=lambda x, swap: x.mT),
        "math": math,
        "nn": nn,
        "torch": torch,
    }
    exec(compile(tree, source, "exec"), scope)  # noqa: S102
    config = SimpleNamespace(
        down_dims=widths,
        kernel_size=5,
        n_groups=8,
        diffusion_step_embed_dim=128,
        use_film_scale_modulation=True,
        gradient_checkpointing=False,
    )
    return scope["DiffusionConditionalUnet1d"](config, condition_width)


@torch.no_grad()
def test_unet_with_its_film_in_two_terms_equals_lerobots():
    oracle = lerobot_unet((16, 32, 64), joints=7, condition_width=24)
    for weight in oracle.parameters():
        weight += 0.02 * torch.randn_like(weight)
    theirs = oracle.state_dict()
    unet = UNet(UNetConfig(widths=(16, 32, 64)), joints=7, condition_width=24)

    def load(module, name):
        for key, weight in module.named_parameters():
            weight.copy_(theirs.pop(f"{name}.{key}"))

    levels = {f"down_modules.{i}": level for i, level in enumerate(unet.down)}
    levels["mid_modules"] = unet.middle
    levels |= {f"up_modules.{i}": level for i, level in enumerate(unet.up)}
    films = []
    for level_name, level in levels.items():
        for index, part in enumerate(level.children()):
            name = f"{level_name}.{index}"
            if isinstance(part, Block):
                load(part.first, f"{name}.conv1.block")
                load(part.second, f"{name}.conv2.block")
                load(part.skip, f"{name}.residual_conv")
                films.append(f"{name}.cond_encoder.1")
            else:
                load(part, name)
    load(unet.embed_time[0], "diffusion_step_encoder.1")
    load(unet.embed_time[2], "diffusion_step_encoder.3")
    load(unet.head[0], "final_conv.0.block")
    load(unet.head[1], "final_conv.1")
    film = torch.cat([theirs.pop(f"{name}.weight") for name in films])
    unet.time_film.weight.copy_(film[:, :128])
    unet.condition_film.weight.copy_(film[:, 128:])
    unet.time_film.bias.copy_(torch.cat([theirs.pop(f"{n}.bias") for n in films]))

    assert not theirs
    x, condition = torch.randn(3, 16, 7), torch.randn(3, 24)
    time = torch.tensor([0, 41, 99])
    ours = unet(x, unet.time_term(time.float()) + unet.condition_term(condition))
    torch.testing.assert_close(ours, oracle(x, time, condition))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MemoryConfig(kind="lifo"), "`memoact`, `fifo`, `merge`, `none`"),
        (lambda: MemoryConfig(long=1), "memory.long is 1; a merge needs 2"),
        (lambda: MemoryConfig(group=7), "memory.group is 7"),
        (lambda: MemoryConfig(short=0), "memory.short is 0"),
        (lambda: MemoryConfig("merge", 1, 0, 1), "room for two"),
        (lambda: UNetConfig(widths=(12,)), "multiples of unet.groups"),
        (lambda: UNetConfig(kernel=4), "odd"),
        (lambda: SamplerConfig(steps=101), "steps is 101.*from 1 to 100"),
        (lambda: SamplerConfig(steps=51), "level 50 of 100.*4, 5, 10, 20, 25, 50, 100"),
        (lambda: SamplerConfig(train_steps=20_000), "train_steps is 20000"),
        (lambda: MemoryConfig(long=5000), "memory.long is 5000"),
        (
            lambda: replace(PRESETS["demo"], execute=8, measures_time=True),
            "measures_time=False",
        ),
        (lambda: replace(PRESETS["paper"], horizon=18), "multiple of 4"),
        (lambda: replace(PRESETS["paper"], stride=3), "must divide execute"),
        (lambda: replace(PRESETS["paper"], execute=24), "execute is 24.*from 1 to 16"),
        (lambda: replace(PRESETS["paper"], memory_dropout=1.0), "below 1"),
        (lambda: replace(PRESETS["demo"], conv_channels=()), "positive widths"),
        (lambda: Consolidation(30), "divisor of the width"),
        (lambda: Consolidation(WIDTH, MemoryConfig(kind="none")), "Leave the module"),
        (lambda: Consolidation(WIDTH)(torch.zeros(2, 9, WIDTH)), "one episode"),
    ],
)
def test_bad_settings_are_refused_with_the_fix(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.parametrize("steps", [10, 16, 100])
def test_usual_numbers_of_sampler_steps_are_allowed(steps):
    assert SamplerConfig("ddim", steps).build().steps == steps
