"""Rust's samplers against `diffusers` and Euler's rule, with the same noise.

An ordinary denoiser pulls every sample to the same place, which would hide an error in
an early step. This one leaves the sample where it is, so each step shows in the result.
"""

import itertools

import pytest
import small_policies as small
import torch
from diffusers import DDPMScheduler
from torch import nn

from tactus_policy.export import DDIM, DDPM, Euler
from tactus_policy.export.samplers import PREDICTIONS, SCHEDULES, Noise

HORIZON = 16
LONG = {"train_steps": 1000, "schedule": "scaled_linear", "betas": (0.00085, 0.012)}
SETTINGS = [
    *({"schedule": s, "prediction": p} for s in SCHEDULES for p in PREDICTIONS),
    {"prediction": "v_prediction", **LONG},
]
# All of the training steps, and counts that do not divide them.
STEPS = itertools.cycle([100, 16, 7, 33, 60])
CASES = [
    (row, kind(steps=next(STEPS), clip=clip, **eta, **settings))
    for row, settings in enumerate(SETTINGS)
    for kind, eta in [(DDPM, {}), (DDIM, {}), (DDIM, {"eta": 0.6})]
    for clip in (1.5, None)
] + [
    (0, DDPM()),
    (0, DDPM(clip=None)),
    (0, DDPM(1)),
    (0, DDIM(10)),
    (0, DDIM(100, eta=1.0)),
    (1, DDIM(1)),
]
UNCLIPPED = [(row, sampler) for row, sampler in CASES if sampler.clip is None]


def weights(settings):
    """For each time, the prediction as a sum of x and the clean sample.

    The third column is how much more than x the clean sample must be to make up for
    what DDPM's step takes away.
    """
    sampler = DDPM(**settings)
    scheduler = DDPMScheduler(sampler.train_steps, *sampler.betas, sampler.schedule)
    signal = scheduler.alphas_cumprod.sqrt()
    noise = (1 - scheduler.alphas_cumprod).sqrt()
    pair = {
        "epsilon": (1 / noise, -signal / noise),
        "sample": (0 * signal, 0 * signal + 1),
        "v_prediction": (signal / noise, -1 / noise),
    }[sampler.prediction]
    more = ((1 + signal**2) / (2 * signal)).clamp(max=16) - 1
    return nn.functional.pad(
        torch.stack([*pair, more], 1), (0, 0, 0, 1000 - len(signal))
    )


class Keeper(nn.Module):
    """The state picks a row of `SETTINGS` and the sampler, so one graph serves all."""

    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.cat([weights(s) for s in SETTINGS]))

    def forward(self, x, time, state):
        ((of_x, of_clean, more),) = self.table[(1000 * state[:, 0] + time).long()]
        clean = (1 + state[0, 1] * more) * x + 0.02 * torch.sin(time + x.flip(1))
        return of_x * x + of_clean * clean


def state_for(row, sampler):
    return torch.tensor([[row, getattr(sampler, "eta", 1.0) ** 2, 0]])


def write(folder, row, sampler):
    example = small.example(state=state_for(row, sampler))
    options = {"sampler": sampler, "denoise": Keeper(), "horizon": HORIZON}
    return small.write(folder, example=example, plans=1, **options)


def named(sampler):
    return "-".join(map(str, [sampler.kind, *vars(sampler).values()]))


@pytest.fixture(scope="module")
def keeper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keeper")
    write(folder, 0, DDIM(1))
    return folder


@pytest.mark.parametrize(("row", "sampler"), CASES, ids=[named(s) for _, s in CASES])
def test_rust_equals_diffusers(keeper, tactus, tmp_path, row, sampler):
    with small.graphs_of(keeper):
        write(tmp_path, row, sampler)

    assert tactus("verify", tmp_path)["action_error"] <= 1e-4


@pytest.mark.parametrize(
    ("row", "sampler"), UNCLIPPED, ids=[named(s) for _, s in UNCLIPPED]
)
def test_every_step_shows_in_an_unclipped_result(row, sampler):
    denoiser, samples = Keeper(), []

    def denoise(noisy):
        samples.append(noisy["x"].requires_grad_())
        return denoiser(**noisy, state=state_for(row, sampler))

    result = sampler.sample(denoise, Noise((1, HORIZON, 3), seed=0))
    gains = torch.autograd.grad(result.sum(), samples[1:])

    assert len(samples) == sampler.steps
    assert min(gain.abs().max() for gain in gains) > 0.3


@pytest.mark.parametrize(
    "change", [{"clip": 1.4}, {"eta": 0.59}, {"steps": 15}, {"schedule": "linear"}]
)
def test_verify_catches_another_setting(keeper, rejected, tmp_path, change):
    with small.graphs_of(keeper):
        write(tmp_path, 0, DDIM(16, clip=1.5, eta=0.6))
    with small.editing_manifest(tmp_path) as manifest:
        manifest["sampler"] |= change

    assert ("noise" if "steps" in change else "actions differs") in rejected(tmp_path)


def test_rust_equals_eulers_rule_in_either_direction(tactus, tmp_path):
    def velocity(x, time, state):
        return torch.sin(3 * time + x.flip(1)) + state

    def write_euler(name, sampler):
        small.write(tmp_path / name, sampler=sampler, denoise=velocity)
        assert tactus("verify", tmp_path / name)["action_error"] <= 1e-5
        return small.reference(tmp_path / name)

    reference = write_euler("first", Euler(2, noise_time=1))
    x, state = reference["noise"][0], reference["state"][0]
    for time in (1.0, 0.5):
        x = x - velocity(x, time, state) / 2
    assert torch.allclose(reference["actions"][0], small.INTERFACE.action.restore(x[0]))

    with small.graphs_of(tmp_path / "first"):
        write_euler("forwards", Euler(7))
        clamped = write_euler("clamped", Euler(10, clamp=0.5))
    largest = small.INTERFACE.action.normalise(clamped["actions"]).abs().max()
    assert largest == pytest.approx(0.5, abs=1e-5)
