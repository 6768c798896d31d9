"""`tactus-policy import`, on policies that LeRobot saved and against what it computes."""

import json
import shutil
import tomllib
from pathlib import Path

import lerobot_peer as peer
import lerobot_policies as policies
import numpy as np
import pytest
from lerobot_policies import HOME, JOINTS, ROBOT, SPREAD
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from safetensors.numpy import load_file, save_file

ACT_CAMERAS = {"top": (64, 48), "hand": (48, 36)}
ON_SIMULATOR = ["--camera", "hand=wrist:256x192", "--camera", "top=side:256x192"]
ACT_OPTIONS = [*ROBOT, *ON_SIMULATOR, "--rate", 15]
DIFFUSION_CAMERAS = {"top": (100, 76)}
FRONT = "observation.images.front"


@pytest.fixture(scope="module")
def act(tmp_path_factory):
    run = tmp_path_factory.mktemp("act")
    folder = run / "checkpoints/000200/pretrained_model"
    (run / "checkpoints/000100").mkdir(parents=True)
    return policies.save(folder, "act", ACT_CAMERAS, policies.SMALL_ACT)


@pytest.fixture(scope="module")
def act_import(act, tmp_path_factory):
    bundle = tmp_path_factory.mktemp("bundle") / "act"
    return bundle, peer.imported(act.parents[2], bundle, *ACT_OPTIONS)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """One frame at 10 Hz, from a camera that training renamed to `top`."""
    folder = tmp_path_factory.mktemp("dataset")
    joints = {"dtype": "float32", "shape": [8], "names": [f"{j}.pos" for j in JOINTS]}
    camera = {"dtype": "image", "shape": [76, 100, 3], "names": ["y", "x", "channels"]}
    features = {policies.STATE: joints, "action": joints, FRONT: camera}
    arrays = {key: np.zeros((1, *f["shape"]), "f4") for key, f in features.items()}
    np.savez(folder / "arrays.npz", **arrays)
    settings = {"episodes": [["wait"]], "fps": 10, "encoder": {}, "file_mb": 1}
    given = {"arrays": folder / "arrays.npz", "features": features}
    peer.call("write_dataset", folder=folder / "dataset", **given, **settings)
    return folder / "dataset"


@pytest.fixture(scope="module")
def diffusion(tmp_path_factory):
    folder = tmp_path_factory.mktemp("diffusion") / "pretrained_model"
    settings = policies.SMALL_DIFFUSION | {"resize_shape": [48, 72], "crop_ratio": 0.9}
    rename = {FRONT: "observation.images.top"}
    return policies.save(
        folder, "diffusion", DIFFUSION_CAMERAS, settings, rename=rename
    )


@pytest.fixture
def altered(act, tmp_path):
    """A copy of the ACT checkpoint, whose files may be replaced but not written to."""
    return shutil.copytree(act, tmp_path / "altered", copy_function=link)


def link(source, destination):
    Path(destination).symlink_to(source)


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.unlink()
    path.write_text(json.dumps(content))


def manifest(bundle):
    return tomllib.loads((bundle / "policy.toml").read_text())


def test_act_is_one_graph_on_the_planners_side(act, act_import):
    bundle, report = act_import
    found = manifest(bundle)

    assert report["checkpoint"] == str(act)
    assert report["lerobot_error"] <= 1e-4
    assert report["ignored_joints"] == ["joint3"]
    assert found["graphs"] == {"denoise": "denoise.onnx"}
    assert found["sampler"] == {"kind": "direct"}
    assert found["timing"] == {
        "rate_hz": 15,
        "horizon": 6,
        "execute": 4,
        "max_steps": 900,
        "measures_time": False,
        "looks": 1,
    }
    assert found["action"]["units"] == ["rad"] * 7 + ["m"]
    assert [(camera["name"], camera["size"]) for camera in found["cameras"]] == [
        ("side", [64, 48]),
        ("wrist", [48, 36]),
    ]


def test_act_drives_the_simulator_as_select_action_would(
    act, act_import, tactus, tmp_path
):
    options = [
        "--max-steps",
        12,
        "--cadence",
        "wait",
        "--delay",
        1,
        "--record",
        tmp_path,
    ]
    tactus("eval", "--bundle", act_import[0], *options)

    topics = {}
    with next(tmp_path.rglob("*.mcap")).open("rb") as file:
        reader = make_reader(file, decoder_factories=[DecoderFactory()])
        for _, channel, _, message in reader.iter_decoded_messages():
            topics.setdefault(channel.topic, []).append(message)
    state, actions = (
        np.array([[m.position[m.name.index(j)] for j in JOINTS] for m in topics[topic]])
        for topic in ("/joint_states", "/action")
    )
    images = {
        name: np.stack(
            [np.frombuffer(m.data, np.uint8) for m in topics[topic]]
        ).reshape(-1, *ACT_CAMERAS[name][::-1], 3)
        for name, topic in (("top", "/camera/side"), ("hand", "/camera/wrist"))
    }

    # Each chunk arrives a tick after its observation, and the arm holds meanwhile.
    steps = [tick for tick in range(len(actions)) if tick % 5 != 4]
    state, actions = state[steps], actions[steps]
    images = {name: view[steps] for name, view in images.items()}

    # The bundle ignores the joint that never moved, which LeRobot would magnify 1e8 times.
    state = policies.from_rig(state)
    assert np.abs(state[:, 2] - HOME[2]).max() > 0.01
    state[:, 2] = HOME[2]
    theirs = policies.roll_out(act, images, state, tmp_path)

    assert actions.shape == (12, 8)
    assert np.abs(theirs["chunks"][0] - theirs["chunks"][2]).max() > 0.01
    errors = np.abs(policies.from_rig(actions) - theirs["actions"])
    assert (errors <= 1e-4 * np.maximum(SPREAD, 0.1)).all(), errors.max(0)


def test_diffusion_in_rust_equals_select_action_over_three_chunks(
    diffusion, dataset, tactus, tmp_path
):
    bundle = tmp_path / "bundle"
    report = peer.imported(diffusion.parent, bundle, *ROBOT[2:], "--dataset", dataset)

    found = manifest(bundle)
    assert report["lerobot_error"] <= 1e-4
    assert (found["timing"]["past"], found["timing"]["horizon"]) == (1, 7)
    assert found["timing"]["measures_time"] is False
    assert (found["sampler"]["kind"], found["sampler"]["steps"]) == ("ddpm", 5)
    assert found["timing"]["rate_hz"] == 10
    assert found["state"]["names"] == found["action"]["names"] == JOINTS
    assert [(c["name"], c["source"]) for c in found["cameras"]] == [
        ("front", [100, 76])
    ]

    assert tactus("verify", bundle)["plans"] == 2
    cameras = {"front": DIFFUSION_CAMERAS["top"]}
    copy = policies.with_lerobots_episode(bundle, diffusion, cameras, 3, tmp_path)
    assert tactus("verify", copy)["plans"] == 3


def test_dataset_must_be_the_policys_own(act, diffusion, dataset, tmp_path):
    options = [tmp_path / "bundle", *ROBOT, "--dataset", dataset]

    assert "observation.images.top has the size (64, 48)" in peer.refused(act, *options)
    assert "another speed" in peer.refused(diffusion, *options, "--rate", 30)


@pytest.mark.parametrize(
    "mode", ["IDENTITY", "MEAN_STD", "MIN_MAX", "QUANTILES", "QUANTILE10"]
)
def test_normalisation_is_lerobots_with_its_epsilons(mode):
    # The last two show the epsilon: a constant, and a range of about its size.
    centre, spread = np.array([3.0, -100.0, 5.0, 0.0]), np.array([2.0, 30.0, 0.0, 2e-8])
    values = centre + spread * np.random.default_rng(0).uniform(-3, 3, (20, 4))
    stats = policies.statistics(centre, spread)

    normalised, restored, our_normalised, our_restored = np.array(
        peer.call("normalise_both_ways", mode=mode, stats=stats, values=values.tolist())
    )

    np.testing.assert_allclose(our_normalised, normalised, atol=1e-5)
    np.testing.assert_allclose(our_restored[:, :3], restored[:, :3], atol=1e-4)
    np.testing.assert_allclose(our_restored[:, 3], restored[:, 3], atol=1e-13)


def test_without_the_extra_import_says_how_to_get_it(refusal, tmp_path):
    message = refusal("import", tmp_path, "--out", tmp_path / "bundle", *ROBOT)

    assert "[lerobot]" in message
    assert "Python 3.12" in message


def test_hub_name_is_looked_up_in_the_hubs_cache(altered, tmp_path):
    edit(altered / "config.json", lambda config: config.update(type="pi0"))
    cached, commit = peer.home() / "hub/models--someone--policy", "a" * 40
    shutil.copytree(altered, cached / "snapshots" / commit, symlinks=True)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)

    found = peer.refused("someone/policy", tmp_path / "bundle", *ACT_OPTIONS)
    absent = peer.refused("someone/nothing", tmp_path / "bundle", *ACT_OPTIONS)

    assert f"{commit} holds a policy of type pi0" in found
    assert "the hub did not give a model" in absent


def test_missing_folder_of_a_run_is_not_taken_for_a_hub_name(tmp_path):
    message = peer.refused("checkpoints/last", tmp_path / "bundle", *ACT_OPTIONS)

    assert "there is no folder /" in message
    assert "the hub did not" not in message


def test_sampler_may_not_be_set_to_start_half_way(diffusion, dataset, tmp_path):
    options = [*ROBOT, "--dataset", dataset, "--set", "num_inference_steps=2"]

    assert "Good numbers" in peer.refused(diffusion, tmp_path / "bundle", *options)


def test_checkpoint_with_averaged_weights_makes_the_user_choose(altered, tmp_path):
    step = tmp_path / "checkpoints/000010"
    step.mkdir(parents=True)
    altered.rename(step / "pretrained_model")
    (step / "pretrained_model_ema").mkdir()
    (tmp_path / "checkpoints/000020").mkdir()
    (tmp_path / "checkpoints/last").symlink_to(step.name)

    message = peer.refused(tmp_path, tmp_path / "bundle", *ACT_OPTIONS)

    assert "last/pretrained_model_ema for the averaged weights" in message


def add_input(key, kind, shape):
    feature = {key: {"type": kind, "shape": shape}}
    return lambda config: config["input_features"].update(feature)


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("config", lambda c: c.update(type="smolvla"), "type smolvla"),
        ("config", lambda c: c.update(use_peft=True), "PEFT adapter"),
        ("config", lambda c: c.update(novelty=1), "novelty"),
        (
            "config",
            lambda c: c.update(temporal_ensemble_coeff=0.01, n_action_steps=1),
            "temporal ensembling",
        ),
        (
            "config",
            add_input("observation.environment_state", "ENV", [4]),
            "environment state",
        ),
        ("config", add_input("observation.depth", "VISUAL", [1, 8, 8]), "1 channels"),
        (
            "config",
            lambda c: c["input_features"].pop(policies.STATE),
            "no observation.state",
        ),
        ("config", lambda c: c.update(n_encoder_layers=2), "encoder.layers.1"),
        (
            "policy_preprocessor",
            lambda p: p["steps"].append(
                {"registry_name": "relative_actions_processor"}
            ),
            "the step relative_actions_processor",
        ),
        (
            "policy_postprocessor",
            lambda p: p["steps"].append({"class": "theirs.Smoothing"}),
            "the step theirs.Smoothing",
        ),
        (
            "policy_preprocessor",
            lambda p: p["steps"][2]["config"].update(float_dtype="bfloat16"),
            "bfloat16",
        ),
        ("policy_postprocessor", lambda p: p["steps"].pop(0), "unnormalizer_processor"),
    ],
)
def test_unsupported_checkpoint_is_refused_by_name(
    altered, tmp_path, file, change, cause
):
    edit(altered / f"{file}.json", change)

    assert cause in peer.refused(altered, tmp_path / "bundle", *ACT_OPTIONS)


def test_old_checkpoint_is_sent_to_lerobots_migration(altered, tmp_path):
    for path in altered.glob("policy_*"):
        path.unlink()

    message = peer.refused(altered, tmp_path / "bundle", *ACT_OPTIONS)

    assert "migrate_policy_normalization" in message


def test_missing_statistic_is_refused_though_lerobot_would_go_on(altered, tmp_path):
    path = next(altered.glob("policy_preprocessor*.safetensors"))
    stats = {k: v for k, v in load_file(path).items() if "images.hand" not in k}
    path.unlink()
    save_file(stats, path)

    message = peer.refused(altered, tmp_path / "bundle", *ACT_OPTIONS)

    assert "observation.images.hand.mean" in message


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ([*ROBOT, *ON_SIMULATOR], "--rate"),
        ([*ROBOT, *ON_SIMULATOR[:2], "--rate", 15], "--camera top=NAME:WxH"),
        ([*ROBOT[:4], *ON_SIMULATOR, "--rate", 15], "--actions"),
        ([*ACT_OPTIONS, "--actions", "delta"], "--absolute"),
        ([*ACT_OPTIONS, "--units", "rad,gripper=m"], "with --units"),
        (
            [*ACT_OPTIONS, "--actions", "delta", "--absolute", "none"],
            "are probably pos",
        ),
        ([*ACT_OPTIONS, "--set", "chunk_size=3"], "Choose from n_action_steps"),
        ([*ACT_OPTIONS, "--set", "n_action_steps=7"], "n_action_steps=7 does not fit"),
    ],
)
def test_nothing_about_the_robot_is_guessed(act, tmp_path, options, fix):
    assert fix in peer.refused(act, tmp_path / "bundle", *options)
