"""What `write_bundle` says about the usual mistakes, and what it leaves alone."""

import re
from dataclasses import replace

import pytest
import small_policies as small
import torch
from torch import nn

from tactus_policy.errors import InputError
from tactus_policy.export import (
    DDIM,
    DDPM,
    Bank,
    Cache,
    Carry,
    Euler,
    Language,
    Window,
    from_recording,
)
from tactus_policy.interface import Camera


def chunk(values):
    return values[None].repeat(1, 4, 1)


def recurrent(**changes):
    return {
        "encode": lambda state: {"z": state},
        "remember": lambda z, h: {"m": z + h},
        "memory": {"h": Carry("m", (1, 3))},
        "denoise": lambda m: chunk(m),
        "execute": 1,
    } | changes


def rig(**changes):
    return {"interface": replace(small.INTERFACE, **changes)}


def joints(**changes):
    return rig(action=replace(small.INTERFACE.action, **changes))


def moves(kind, offset):
    interface = small.INTERFACE.normalised(action=([0, offset, 0], 0.1))
    return {"interface": replace(interface, action_kind=kind)}


def seen(**changes):
    return {"example": replace(small.example(), **changes)}


def through(layer):
    return {"denoise": lambda state: chunk(layer(state))}


def branching(state):
    if state.sum() > 0:
        return chunk(state)
    return chunk(-state)


class Accumulating(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1, 3))

    def forward(self, state):
        self.total += state
        return chunk(self.total)


class Differencing(nn.Module):
    """Keeps the episode's first input, so a second call with it shows nothing."""

    def __init__(self):
        super().__init__()
        self.history = []

    def forward(self, state):
        self.history.append(state)
        return chunk(state - self.history[0])


class Lagging(nn.Module):
    """Keeps the last input, so a second call with it shows nothing."""

    def forward(self, state):
        last, self.last = getattr(self, "last", state), state
        return chunk(state - last)


SIDE = small.example().images["side"]
WRIST = {"left-wrist": small.example().images["left-wrist"]}
# The options, and what the message must hold, in order.
MISTAKES = [
    ({"denoise": lambda stat: 0}, "argument `stat`…`image_side`…Did you mean `state`"),
    ({"denoise": lambda x: 0}, "`denoise` has an argument `x`"),
    ({"denoise": nn.Linear(3, 3)}, "argument `input`…wrap the call"),
    ({"denoise": lambda *inputs: 0}, "takes `*inputs`…give the one inside"),
    ({"denoise": "model.pt"}, "`denoise` is str; give a module or a function"),
    ({"denoise": lambda state: state}, "`actions` from `denoise`…[1, 3]…[1, 4, 3]"),
    ({"denoise": lambda state: {"a": state}}, "must return `actions`, but returns `a`"),
    ({"denoise": lambda state: chunk(state).double()}, "float64…`.float()`"),
    ({"denoise": lambda state: chunk(state) / 0}, "`actions` from `denoise` holds NaN"),
    ({"denoise": lambda state: chunk(state + torch.randn(3))}, "draws random numbers"),
    ({"denoise": Accumulating()}, "another `actions`…state in `Accumulating.total`"),
    (through(nn.Linear(5, 3)), "`denoise` failed…given `state` float32 [1, 3]"),
    (through(nn.Linear(3, 3).double()), "Linear.weight is torch.float64…`.float()`"),
    (through(nn.Linear(3, 3, device="meta")), "Linear.weight is on meta…`.cpu()`"),
    (through(nn.Sequential(torch.jit.ScriptModule())), "has a TorchScript module"),
    (recurrent(encode=lambda state: state), "`encode` returned Tensor; return a dict"),
    (recurrent(encode=lambda state: {"z": state.numpy()}), "`z`…is ndarray"),
    (recurrent(encode=lambda state: {"state": state}), "returns `state`…of its own"),
    (recurrent(remember=lambda z, h: {"h": z + h}), "returns `h`…such as `h_next`"),
    (recurrent(remember=lambda h: {"z": h}), "returns `z`…an output of `encode`"),
    (recurrent(remember=lambda state, h: 0), "`state`…through the outputs of `encode`"),
    (recurrent(remember=None), "`memory` feeds `remember`, which is missing"),
    (recurrent(memory={"h": Carry("n", (1, 3))}), "must return `n`, but returns `m`"),
    (recurrent(memory={"h": Carry("m", (3,))}), "[1, 3], but the memory `h` takes [3]"),
    (recurrent(memory={"h": "carry"}), "give a Carry, Cache, Window or Bank"),
    (recurrent(memory={"h": Window("y", 2)}), "holds `y`, but `encode` gives `z`"),
    (recurrent(memory={"h": Bank("m", 2, 0)}), "set the bank's `width`"),
    (recurrent(memory={"state": Carry("m", (1, 3))}), "`state` belongs to the obs"),
    (
        recurrent(memory={"h": Bank("z", 2, 2, 2, lambda tokens: tokens)}),
        "`summary` from `summarise` has the shape [2, 3]…[1, 3]",
    ),
    (
        recurrent(
            memory={"h": Cache("m", (1, 1 << 21))},
            remember=lambda h: {"m": h.sum(0, keepdim=True)},
        ),
        "the cache `h` would pass 4 GiB",
    ),
    ({"sampler": "ddpm"}, "give Direct(), Euler(...)"),
    ({"execute": 5}, "execute is 5; it must be an int from 1 to 4"),
    ({"execute": 3, "stride": 2}, "must divide execute"),
    (recurrent(execute=2), "execute is 2…3 less than horizon…measures_time=False"),
    ({"execute": 2, "measures_time": True}, "execute is 2…3 less than horizon"),
    ({"example": ({}, torch.zeros(4, 3))}, "is tuple; give Example(images, state)"),
    ({"instruct": lambda tokens: 0}, "`instruct` and `language` go together"),
    ({"time": lambda time: 0}, "Direct sampler has no time"),
    ({"steps": 601}, "steps in the reference is 601…from 1 to 600"),
    ({"steps": 3, "plans": [3]}, "a step in `plans` is 3"),
    (rig(rate_hz=500), "rate_hz is 500"),
    (rig(action_kind="torque"), "action_kind is 'torque'; choose from `absolute`"),
    (rig(absolute=("hand",)), "'hand'; choose from `shoulder`"),
    (rig(cameras=()), "cameras is empty"),
    (rig(cameras=(Camera("a", (4, 4), (1, 0, 4, 4), (4, 4)),)), "within the source"),
    (joints(scale=(1, 1, 0)), "action.scale of gripper is 0"),
    (joints(offset=(0, 0)), "action.offset has 2 entries for 3 joints"),
    (joints(units=("deg", "rad", "m")), "units of shoulder is 'deg'"),
    (joints(units=("rad",) * 3), "gripper is rad…gripper=0..100:0..0.08m"),
    (joints(offset=(0, -126, 0)), "action of elbow…-126…degrees…--units"),
    (joints(scale=(40, 1, 0.02)), "action of shoulder…scale 40…degrees"),
    (
        {"interface": small.INTERFACE.normalised(state=([0, 0, 75], 1))},
        "state of gripper…75…beyond 2 m",
    ),
    (rig(action_kind="delta"), "elbow…15 rad/s…probably positions…--actions"),
    (moves("velocity", 30), "elbow…30 rad/s…probably positions"),
    (moves("relative", -2.4), "elbow…2.4 rad,…probably positions"),
    (joints(names=("a", "a", "b")), "`a` stands twice"),
    (seen(state=torch.zeros(4, 2)), "state has the shape [4, 2]; give [steps, 3]"),
    (seen(state=torch.full((4, 3), torch.nan)), "state holds NaN"),
    (seen(state=[[0, 0, 0], [0]]), "cannot read the state as an array"),
    (seen(images=SIDE), "images is Tensor; give a dict by camera"),
    (seen(images=WRIST), "images of `left-wrist`, but…`side`, `left-wrist`"),
    (seen(images={"side": SIDE / 255, **WRIST}), "are torch.float32…give uint8"),
    (
        seen(images={"side": SIDE.permute(0, 3, 1, 2), **WRIST}),
        "[4, 3, 24, 32]; give uint8 [4, 6, 8, 3] or [4, 24, 32, 3]",
    ),
]
# These show only in the export, or when the graphs run.
LATE_MISTAKES = [
    ({"denoise": branching}, "depends on a tensor's values…if state.sum() > 0:…where"),
    (
        {"denoise": lambda state: chunk(state.cummax(1).values)},
        "`denoise` cannot be exported…cummax…plainer PyTorch",
    ),
    (
        {"denoise": Differencing()},
        "`denoise` gave another `actions`…state in `Differencing.history`",
    ),
    (
        {"denoise": Lagging()},
        "exported `denoise` differs…step 2: `actions`…state in `Lagging.last`",
    ),
    (
        {
            "denoise": lambda state: chunk(state.sqrt()),
            "example": small.example(state=1.5 - torch.arange(4.0).expand(3, 4).T),
        },
        "`actions` from `denoise` holds NaN or infinity on step 2",
    ),
    (
        recurrent(remember=lambda z, hidden=None: {"m": z}),
        "`remember` does not use the memory `h`",
    ),
    (
        recurrent(
            memory={"h": Cache("m", (1, 3))},
            remember=lambda z, h: {"m": z + h.sum(0) / 9 if h.shape[0] else -z},
        ),
        "exported `remember` differs…step 0: `m`…a cache's length",
    ),
    (
        recurrent(
            memory={"h": Cache("m", (1, 3))},
            remember=lambda z, h: {"m": z + h.sum(0) / (len(h) + 1)},
        ),
        "ties the cache `h` to one length…`h.shape[0]`",
    ),
    (through(lambda state: state + 1e-9 * torch.randn(3)), "draws random…replayed"),
]


def holding(parts):
    return "(?s)" + ".*".join(map(re.escape, parts.split("…")))


@pytest.mark.parametrize(("options", "message"), MISTAKES, ids=[m for _, m in MISTAKES])
def test_mistake_is_named_before_any_export(tmp_path, monkeypatch, options, message):
    monkeypatch.delattr("tactus_policy.graphs.write_graph")
    with pytest.raises(InputError, match=holding(message)):
        small.write(tmp_path / "bundle", **options)

    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"), LATE_MISTAKES, ids=[m for _, m in LATE_MISTAKES]
)
def test_mistake_is_named_by_graph_and_step(tmp_path, capfd, options, message):
    with pytest.raises(InputError, match=holding(message)):
        small.write(tmp_path / "bundle", **options)

    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Euler(0), "steps is 0"),
        (lambda: Euler(4, noise_time=0.5), "noise_time is 0.5"),
        (lambda: DDPM(101), "steps is 101…from 1 to 100"),
        (lambda: DDPM(schedule="sigmoid"), "choose from `squaredcos_cap_v2`"),
        (lambda: DDPM(clip=0), "clip is 0"),
        (lambda: DDIM(eta=2), "eta is 2"),
        (lambda: Cache("row", (8,)), "one row, (1, ...)"),
        (lambda: Window("z", 0), "length is 0"),
        (lambda: Bank("z", 6, 1), "a merge needs 2"),
        (lambda: Bank("z", 6, 8, 3), "needs `summarise`"),
        (lambda: Bank("z", 6, 0, 3, print), "Leave `summarise` out"),
        (lambda: Language("missing.json", 8), "cannot read a tokenizer from missing"),
        (lambda: small.INTERFACE.normalised(state=([0, 0], 1)), "has 2 values"),
        (lambda: from_recording("missing"), "no recording at missing…demonstrate"),
    ],
)
def test_setting_that_the_daemon_would_refuse_is_refused_at_once(make, message):
    with pytest.raises(InputError, match=holding(message)):
        make()


def test_model_in_training_mode_is_exported_for_evaluation_and_left_alone(
    tactus, tmp_path
):
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout(0.5))
    model[0].eval()
    before = {name: value.clone() for name, value in model.state_dict().items()}
    random_state = torch.get_rng_state()
    small.write(tmp_path, **through(model))

    assert [module.training for module in model.modules()] == [True, False, True, True]
    assert all(before[name].equal(value) for name, value in model.state_dict().items())
    assert model[0].weight.requires_grad
    assert torch.get_rng_state().equal(random_state)

    reference = small.reference(tmp_path)
    wanted = small.INTERFACE.action.restore(model.eval()(reference["state"]))
    assert torch.allclose(reference["actions"][:, 0], wanted, atol=1e-6)
    assert tactus("verify", tmp_path)["action_error"] <= 1e-5


def test_policy_whose_method_is_called_takes_its_evaluation_branch(tmp_path):
    class Policy(nn.Module):
        def act(self, state):
            return chunk(100 * state if self.training else state.tanh())

    policy = Policy()
    small.write(tmp_path, denoise=lambda state: policy.act(state))

    reference = small.reference(tmp_path)
    wanted = small.INTERFACE.action.restore(reference["state"].tanh())
    assert torch.allclose(reference["actions"][:, 0], wanted, atol=1e-6)
    assert policy.training
    assert "training" not in vars(nn.Module)


def test_group_norm_keeps_its_digits_on_values_far_from_zero(tmp_path):
    torch.manual_seed(0)
    spread = nn.Linear(3, 12)
    norm, plain = nn.GroupNorm(2, 4), nn.GroupNorm(1, 1, affine=False)
    nn.init.normal_(norm.weight)
    nn.init.normal_(norm.bias)

    def denoise(state):
        x = (8 * spread(state)).round().view(1, 4, 3) + 300
        return norm(x) + plain(x[None])[0]

    assert small.write(tmp_path, denoise=denoise).action_error <= 2e-5


def test_refused_model_gets_its_state_back(tmp_path):
    accumulating, differencing = Accumulating(), Differencing()
    history = differencing.history
    with pytest.raises(InputError, match="keep state"):
        small.write(
            tmp_path,
            condition=lambda state: {"moved": differencing(state)},
            denoise=accumulating,
        )

    assert accumulating.training
    assert not accumulating.total.any()
    assert differencing.history is history and not history
