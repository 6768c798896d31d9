"""Policies for the simulator's Franka as LeRobot saves them, and Rust's check of them.

LeRobot has the joints in degrees, and the gripper from 0, open, to 100, closed.
"""

import hashlib
import shutil
import tomllib

import lerobot_peer as peer
import numpy as np
import skimage.data
import tomli_w
from safetensors import safe_open
from safetensors.numpy import save_file

STATE = "observation.state"
JOINTS = [*(f"joint{number}" for number in range(1, 8)), "gripper"]
HOME = np.array([0.0, -17.0, 0.0, -126.0, 0.0, 109.0, 45.0, 40.0])
# Joint 3 never moved, and joint 7 hardly did.
SPREAD = np.array([2.0, 3.0, 0.0, 1.0, 2.0, 1.5, 0.002, 20.0])
ROBOT = [
    *("--joints", ",".join(JOINTS)),
    *("--units", "deg,gripper=0..100:0.08..0m"),
    *("--actions", "absolute"),
]

SMALL_ACT = {
    "chunk_size": 6,
    "n_action_steps": 4,
    "dim_model": 32,
    "n_heads": 2,
    "dim_feedforward": 32,
    "n_encoder_layers": 1,
    "n_vae_encoder_layers": 1,
}
SMALL_DIFFUSION = {
    "horizon": 8,
    "n_action_steps": 3,
    "down_dims": [16],
    "diffusion_step_embed_dim": 16,
    "spatial_softmax_num_keypoints": 4,
    "num_inference_steps": 5,
}


def to_rig(values):
    values = np.asarray(values, np.float64)
    gripper = 0.08 * (1 - values[..., 7:] / 100)
    return np.concatenate([np.deg2rad(values[..., :7]), gripper], -1)


def from_rig(values):
    gripper = 100 * (1 - values[..., 7:] / 0.08)
    return np.concatenate([np.rad2deg(values[..., :7]), gripper], -1)


def statistics(centre, spread):
    ends = {"min": -2, "q01": -1.8, "q10": -1, "q90": 1.2, "q99": 1.7, "max": 2}
    table = {name: (centre + end * spread).tolist() for name, end in ends.items()}
    return table | {"mean": centre.tolist(), "std": spread.tolist()}


def save(folder, kind, cameras, settings, **more):
    """`cameras` has each one's width and height."""
    inputs = {STATE: ["STATE", [8]], "observation.effort": ["STATE", [2]]}
    stats = {STATE: statistics(HOME, SPREAD), "action": statistics(HOME + 0.5, SPREAD)}
    mean, deviation = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    for name, (width, height) in cameras.items():
        inputs[f"observation.images.{name}"] = ["VISUAL", [3, height, width]]
        stats[f"observation.images.{name}"] = statistics(mean, deviation)

    arguments = {"inputs": inputs, "actions": 8, "stats": stats, "settings": settings}
    peer.call("save_policy", folder=folder, kind=kind, **arguments, **more)
    return folder


def roll_out(checkpoint, images, state, scratch):
    """`images` goes by LeRobot's names, and `state` is in its units."""
    columns = {f"observation.images.{name}": view for name, view in images.items()}
    given, out = scratch / "observations.npz", scratch / "rollout.npz"
    np.savez(given, **columns, **{STATE: state})
    peer.call("roll_out", folder=checkpoint, observations=given, out=out)
    return dict(np.load(out))


def with_lerobots_episode(bundle, checkpoint, cameras, chunks, scratch):
    """A copy of `bundle` whose reference is LeRobot's own run over photographs."""
    copy = shutil.copytree(bundle, scratch / "copy")
    manifest = tomllib.loads((copy / "policy.toml").read_text())
    execute, past = manifest["timing"]["execute"], manifest["timing"].get("past", 0)
    ticks, random = chunks * execute, np.random.default_rng(0)

    photo, images = np.tile(skimage.data.astronaut(), (2, 3, 1)), {}
    for name, (width, height) in cameras.items():
        corners = random.integers(0, 400, (ticks, 2))
        images[name] = np.stack([photo[y:, x:][:height, :width] for y, x in corners])
    # Both sides must see the same state, so it is one that float32 holds in both units.
    drawn = (HOME + SPREAD * random.uniform(-1, 1, (1000 * ticks, 8))).astype(
        np.float32
    )
    rounding = np.abs(to_rig(drawn).astype(np.float32) - to_rig(drawn))
    state = np.take_along_axis(drawn, rounding.argsort(0)[:ticks], 0)
    theirs = roll_out(checkpoint, images, state, scratch)

    actions = theirs["chunks"][:, past:]
    np.testing.assert_array_equal(
        np.concatenate(actions[:, :execute]), theirs["actions"]
    )
    assert np.abs(actions[0] - actions[1]).max() > 0.01, "the policy is blind"

    # The bundle has the gripper the other way round, and with it its noise.
    signs = np.float32([1] * 7 + [-1])
    reference = {
        "state": to_rig(state).astype(np.float32),
        "plan_step": np.arange(0, ticks, execute),
        "actions": to_rig(actions).astype(np.float32),
    }
    for camera, view in zip(manifest["cameras"], images.values(), strict=True):
        reference[f"image.{camera['name']}"] = view
    if theirs["noise"].size:
        reference["noise"] = theirs["noise"].reshape(chunks, -1, 8) * signs
    if theirs["observed"].size:
        reference["feature.observed"] = theirs["observed"]

    path = copy / manifest["reference"]
    with safe_open(path, "np") as file:
        metadata = file.metadata()
    save_file(
        {k: np.ascontiguousarray(v) for k, v in reference.items()}, path, metadata
    )
    manifest["files"][path.name] = hashlib.sha256(path.read_bytes()).hexdigest()
    (copy / "policy.toml").write_text(tomli_w.dumps(manifest))
    return copy
