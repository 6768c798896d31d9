"""Imports of LeRobot's other settings and of its default sizes, each through Rust."""

import json
import tomllib

import lerobot_peer as peer
import lerobot_policies as policies
import numpy as np
import pytest
from lerobot_policies import ROBOT, SMALL_ACT, SMALL_DIFFUSION
from safetensors.numpy import load_file

pytestmark = pytest.mark.slow

SMALL = {"side": (64, 48), "wrist": (64, 48)}
VGA = {"side": (640, 480), "wrist": (640, 480)}


def options(cameras):
    named = [f"--camera={name}:{w}x{h}" for name, (w, h) in cameras.items()]
    return [*ROBOT, *named, "--rate", 30]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        pytest.param(
            "act",
            SMALL_ACT
            | {"pre_norm": True, "use_vae": False, "feedforward_activation": "gelu"}
            | {"n_decoder_layers": 2, "n_action_steps": 1}
            | {
                "modes": {
                    "VISUAL": "IDENTITY",
                    "STATE": "QUANTILES",
                    "ACTION": "MIN_MAX",
                }
            },
            id="act_pre_norm",
        ),
        pytest.param(
            "diffusion",
            SMALL_DIFFUSION
            | {"noise_scheduler_type": "DDIM", "prediction_type": "sample"}
            # `--set` would refuse this number, but a checkpoint may bring it.
            | {"num_inference_steps": 3}
            | {"n_obs_steps": 1, "clip_sample": False, "beta_schedule": "linear"}
            | {"use_group_norm": True, "use_separate_rgb_encoder_per_camera": False}
            | {"crop_shape": [41, 57], "use_film_scale_modulation": False}
            | {
                "modes": {
                    "VISUAL": "MIN_MAX",
                    "STATE": "MEAN_STD",
                    "ACTION": "QUANTILE10",
                }
            },
            id="ddim_one_observation",
        ),
        pytest.param(
            "diffusion",
            SMALL_DIFFUSION
            | {"n_obs_steps": 3, "n_action_steps": 2, "down_dims": [16, 32]}
            | {"resize_shape": [70, 50], "clip_sample_range": 1.5}
            | {"compile_model": True, "num_inference_steps": None},
            id="compiled_three_observations",
        ),
    ],
)
def test_rust_equals_select_action(tactus, tmp_path, kind, settings):
    checkpoint = policies.save(tmp_path / "checkpoint", kind, SMALL, settings)
    bundle = tmp_path / "bundle"
    peer.imported(checkpoint, bundle, *options(SMALL))

    copy = policies.with_lerobots_episode(bundle, checkpoint, SMALL, 3, tmp_path)
    assert tactus("verify", copy)["plans"] == 3


@pytest.mark.parametrize("kind", ["act", "diffusion"])
def test_policy_of_the_default_size_imports_and_verifies(tactus, tmp_path, kind):
    checkpoint = policies.save(tmp_path / "checkpoint", kind, VGA, {})
    report = peer.imported(checkpoint, tmp_path / "bundle", *options(VGA))

    assert report["lerobot_error"] <= 1e-4
    assert tactus("verify", tmp_path / "bundle")["plans"] == 2


def test_settings_make_a_sampler_quicker_and_actions_keep_their_kind(tactus, tmp_path):
    cameras = {"side": (64, 48)}
    checkpoint = policies.save(
        tmp_path / "saved", "diffusion", cameras, SMALL_DIFFUSION
    )
    settings = [
        "noise_scheduler_type=DDIM",
        "num_inference_steps=4",
        "n_action_steps=2",
    ]
    changes = [f"--set={setting}" for setting in settings]
    kind = ["--actions", "delta", "--absolute", "gripper"]
    kind += ["--action-units", "0..100:0..1deg,gripper=0..100:0.08..0m"]
    peer.imported(checkpoint, tmp_path / "bundle", *options(cameras), *changes, *kind)

    found = tomllib.loads((tmp_path / "bundle/policy.toml").read_text())
    assert (found["sampler"]["kind"], found["sampler"]["steps"]) == ("ddim", 4)
    assert found["timing"]["execute"] == 2
    assert (found["action"]["kind"], found["action"]["absolute"]) == (
        "delta",
        ["gripper"],
    )
    assert tactus("verify", tmp_path / "bundle")["plans"] == 2


def test_ensembling_policy_imports_once_ensembling_is_off(tmp_path):
    cameras, bundle = {"side": (64, 48)}, tmp_path / "bundle"
    settings = SMALL_ACT | {"temporal_ensemble_coeff": 0.01, "n_action_steps": 1}
    checkpoint = policies.save(tmp_path / "saved", "act", cameras, settings)
    changes = ["--set=temporal_ensemble_coeff=null", "--set=n_action_steps=5"]

    assert (
        peer.imported(checkpoint, bundle, *options(cameras), *changes)["execute"] == 5
    )
    assert np.isfinite(load_file(bundle / "reference.safetensors")["actions"]).all()


def test_bundle_that_differs_from_select_action_is_not_written(tmp_path):
    cameras, rename = (
        {"top": (64, 48)},
        {"observation.images.side": "observation.images.top"},
    )
    checkpoint = policies.save(
        tmp_path / "saved", "act", cameras, SMALL_ACT, rename=rename
    )
    # Renamed last, the picture passes LeRobot's normaliser by.
    path = checkpoint / "policy_preprocessor.json"
    pipeline = json.loads(path.read_text())
    pipeline["steps"].append(pipeline["steps"].pop(0))
    path.write_text(json.dumps(pipeline))

    message = peer.refused(
        checkpoint, tmp_path / "bundle", *options({"side": (64, 48)})
    )

    assert "from LeRobot's select_action" in message
