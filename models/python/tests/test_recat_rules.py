"""The three update rules, as scans and as steps, against their makers' layers.

The makers' Mamba-3 and Gated DeltaNet-2 run only on a GPU. Here their layer classes
run on the CPU, with their own reference functions in place of their kernels.
"""

import __future__

import ast
import importlib
import math
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from transformers import Mamba2Config
from transformers.models.mamba2.modeling_mamba2 import Mamba2Mixer

from tactus_policy.recat.config import PRESETS, MemoryConfig
from tactus_policy.recat.stack import RULES

PEER = Path(__file__).parents[3] / "target/peers/mixers"
WIDTH, HEAD_WIDTH, STATE_WIDTH, CHUNK = 32, 16, 8, 12


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def lift(monkeypatch):
    """Takes a definition from a maker's file, without running the file's imports."""
    assert (PEER / "stamp").is_file(), "run tests/peers/mixers/setup"
    monkeypatch.syspath_prepend(PEER)
    einops = importlib.import_module("einops")

    def definition(file, name, **stand_ins):
        tree = ast.parse((PEER / file).read_text())
        tree.body = [node for node in tree.body if getattr(node, "name", "") == name]
        scope = {"math": math, "torch": torch, "nn": nn, "F": F, **stand_ins}
        scope |= {"rearrange": einops.rearrange, "repeat": einops.repeat}
        flags = __future__.annotations.compiler_flag
        exec(compile(tree, file, "exec", flags), scope)  # noqa: S102
        return scope[name]

    return definition


def our_layer(rule, **settings):
    config = MemoryConfig(2, HEAD_WIDTH, STATE_WIDTH, CHUNK, rule=rule, **settings)
    return RULES[rule](WIDTH, config, 100.0)


def disturbed(layer):
    """No weight stays at a value, such as one, that would hide its place in the sums."""
    for parameter in layer.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return layer.eval()


def mamba2(lift):
    config = Mamba2Config(
        hidden_size=WIDTH,
        expand=2,
        head_dim=HEAD_WIDTH,
        num_heads=4,
        n_groups=1,
        state_size=STATE_WIDTH,
        chunk_size=8,
        num_hidden_layers=1,
    )
    ours, theirs = our_layer("mamba2"), disturbed(Mamba2Mixer(config, layer_idx=0))
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def mamba3(lift, rate="softplus"):
    rotate = lift(
        "mamba_ssm/ops/triton/mamba3/mamba3_mimo_rotary_step.py",
        "apply_rotary_qk_inference_reference",
    )
    update = lift(
        "mamba_ssm/ops/cute/mamba3/mamba3_step_fn.py",
        "selective_state_update_fused_ref_v2",
    )

    def kernel(state, k_last, x_last, a, k, q, d, x, dt, trap, xproj, **rest):
        if rate == "heavy_tail":
            # The release has only softplus. Undo it, and apply the later function.
            raw = (-a).expm1().log()
            a = -torch.where(raw >= 0, 1 + raw, 1 / (1 + raw.abs()))
        gate, last = (rest["zproj"], rest["z"]), (k_last.clone(), x_last.clone())
        y, updated = update(
            state.clone(), a, k, q, xproj, x, *gate, dt, *last, trap, d, rest["outproj"]
        )
        rest["out"].copy_(y)
        state.copy_(updated)

    layer = lift(
        "mamba_ssm/modules/mamba3.py",
        "Mamba3",
        RMSNormGated=nn.RMSNorm,
        apply_rotary_qk_inference_fwd=lambda inplace, **rest: rotate(**rest),
        mamba3_step_fn=kernel,
    )
    theirs = disturbed(layer(WIDTH, STATE_WIDTH, headdim=HEAD_WIDTH, dt_max=1.0))
    ours = our_layer("mamba3", mamba3_rate=rate)
    ours.load_state_dict(theirs.state_dict())

    def run(sequence):
        state = theirs.allocate_inference_cache(*sequence.shape[:2])
        return torch.stack([theirs.step(u, *state)[0] for u in sequence.unbind(1)], 1)

    return ours, run


class ShortConvolution(nn.Conv1d):
    def __init__(self, hidden_size, kernel_size, bias, activation):
        assert activation == "silu"
        sizes = hidden_size, hidden_size, kernel_size
        super().__init__(*sizes, padding=kernel_size - 1, groups=hidden_size, bias=bias)

    def forward(self, x, **cache):
        return F.silu(super().forward(x.mT).mT[:, : x.shape[1]]), None


class GatedNorm(nn.RMSNorm):
    def __init__(self, width, activation, eps):
        super().__init__(width, eps)
        self.activation = getattr(torch, activation)

    def forward(self, x, gate):
        return super().forward(x) * self.activation(gate)


def gdn2(lift, faster=0.0):
    """`faster` is added to the logarithm of every decay rate."""
    recurrence = lift("fla/ops/gdn2/naive.py", "naive_recurrent_gdn2")

    def kernel(q, k, use_qk_l2norm_in_kernel, cu_seqlens, **rest):
        assert use_qk_l2norm_in_kernel
        q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
        return recurrence(q, k, **rest)

    layer = lift(
        "fla/layers/gdn2.py",
        "GatedDeltaNet2",
        ShortConvolution=ShortConvolution,
        FusedRMSNormGated=GatedNorm,
        chunk_gdn2=kernel,
        fused_recurrent_gdn2=kernel,
        get_layer_cache=lambda *_: None,
        update_layer_cache=lambda *_, **__: None,
        unpad_hidden_states=lambda x, *_: (x, None, None),
        repad_hidden_states=lambda x, *_: x,
    )
    ours = our_layer("gdn2")
    theirs = disturbed(layer(WIDTH, HEAD_WIDTH / STATE_WIDTH, STATE_WIDTH, ours.heads))
    theirs.A_log.data += faster

    parts = {
        "in_proj": "q_proj k_proj v_proj b_proj w_proj f_proj.0 g_proj.0",
        "conv1d": "q_conv1d k_conv1d v_conv1d",
        "decay_proj": "f_proj.1",
        "gate_proj": "g_proj.1",
        "norm": "o_norm",
        "out_proj": "o_proj",
    }
    weights = {
        f"{name}.weight": torch.cat(
            [theirs.get_submodule(p).weight for p in ps.split()]
        )
        for name, ps in parts.items()
    }
    weights |= {"A_log": theirs.A_log, "dt_bias": theirs.dt_bias}
    ours.load_state_dict(weights | {"gate_proj.bias": theirs.g_proj[1].bias})
    return ours, lambda sequence: theirs(sequence)[0]


CASES = {
    "mamba2": mamba2,
    "mamba3": mamba3,
    "mamba3 with the heavy tail": lambda lift: mamba3(lift, "heavy_tail"),
    "gdn2": gdn2,
    # Over a chunk, this decays by more than f32 can hold.
    "gdn2 that forgets at once": lambda lift: gdn2(lift, faster=3.0),
}


@pytest.fixture(params=CASES)
def layers(request, lift):
    """Our layer, and the makers' with the same random weights."""
    return CASES[request.param](lift)


def stepped(layer, sequence):
    state, outputs = layer.initial_state().values(), []
    for token in sequence.unbind(1):
        output, *state = layer.step(token, *state)
        outputs.append(output)
    return torch.stack(outputs, 1)


def assert_near(found, expected, share):
    atol = share * expected.abs().max().item()
    torch.testing.assert_close(found, expected, atol=atol, rtol=0)


def test_scan_and_its_gradient_equal_the_makers_layer(layers):
    ours, theirs = layers
    for length in (1, 7, CHUNK, CHUNK + 1, 50):
        sequence = torch.randn(2, length, WIDTH, requires_grad=True)
        results = ours(sequence), theirs(sequence)
        assert_near(*results, share=1e-5)

        direction = torch.randn_like(sequence)
        gradients = [torch.autograd.grad(y, sequence, direction)[0] for y in results]
        assert_near(*gradients, share=1e-4)


@torch.no_grad()
def test_steps_equal_the_makers_layer(layers):
    ours, theirs = layers
    sequence = torch.randn(1, 50, WIDTH)

    assert_near(stepped(ours, sequence), theirs(sequence), share=1e-5)


@pytest.mark.parametrize("rule", RULES)
@torch.no_grad()
def test_scan_stays_exact_while_a_scene_hardly_changes(rule):
    """Phases then grow steadily, and nearly equal keys erase one another."""
    layer = disturbed(our_layer(rule))
    layer.chunk = PRESETS["paper"].memory.scan_chunk
    sequence = torch.randn(WIDTH) + 0.01 * torch.randn(1, 3500, WIDTH)

    found = layer(sequence)
    assert_near(found, layer.double()(sequence.double()).float(), share=1e-5)


def test_rules_have_about_as_many_parameters_at_the_papers_size():
    paper = PRESETS["paper"]
    with torch.device("meta"):
        layers = [rule(paper.width, paper.memory, 100.0) for rule in RULES.values()]

    counts = [sum(weight.numel() for weight in layer.parameters()) for layer in layers]
    assert max(counts) < 1.03 * min(counts)
