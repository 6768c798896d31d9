"""Datasets that LeRobot wrote: read as it reads them, left out by name, and trained on."""

import json
import shutil
from itertools import pairwise

import lerobot_peer as peer
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import skimage.data
from PIL import Image

from tactus_policy.checkpoint import Checkpoint
from tactus_policy.data.dataset import gather
from tactus_policy.data.layout import Layout
from tactus_policy.data.lerobot import LeRobotDataset
from tactus_policy.errors import InputError

STATE, TOP, HAND = (
    "observation.state",
    "observation.images.top",
    "observation.images.hand",
)
SIZE = 96, 64
NAMES = ["pan.pos", "lift.pos", "gripper.pos"]
UNITS = "deg,gripper=0..100:0..0.05m"
EPISODES = [
    ["pick the cube"] * 7,
    ["öffne die Tür"] * 12,
    ["pick the cube"] * 3 + ["put it down"] * 2,
    ["put it down"] * 9,
    ["pick the cube"] * 6,
]
STARTS = np.cumsum([0, *map(len, EPISODES)])


def write(folder, cameras, encoder, file_mb):
    """Returns the dataset's folder, and what LeRobot reads from it."""
    random, photo = np.random.default_rng(0), skimage.data.astronaut()
    joints = {"dtype": "float32", "shape": [3], "names": NAMES}
    features = {STATE: joints, "action": joints | {"names": {"motors": NAMES}}}
    arrays = {
        key: random.uniform(0, 90, (STARTS[-1], 3)).astype("f4") for key in features
    }
    for key, kind in cameras.items():
        names = ["height", "width", "channels"]
        features[key] = {"dtype": kind, "shape": [*SIZE[::-1], 3], "names": names}
        corners = random.integers(0, 400, (STARTS[-1], 2))
        arrays[key] = np.stack(
            [photo[y:, x:][: SIZE[1], : SIZE[0]] for y, x in corners]
        )

    dataset, given, read = folder / "dataset", folder / "given.npz", folder / "read.npz"
    np.savez(given, **arrays)
    settings = {"episodes": EPISODES, "fps": 30, "encoder": encoder, "file_mb": file_mb}
    peer.call(
        "write_dataset", folder=dataset, arrays=given, features=features, **settings
    )
    peer.call("read_dataset", folder=dataset, keys=[*features, "task"], out=read)
    return dataset, dict(np.load(read))


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """LeRobot's default AV1 beside pictures in the tables, and small files."""
    cameras = {TOP: "video", HAND: "image"}
    return write(tmp_path_factory.mktemp("av1"), cameras, {}, file_mb=0.3)


@pytest.fixture(scope="module")
def h264(tmp_path_factory):
    """Key frames are far apart, and frames are stored out of order."""
    encoder = {
        "vcodec": "h264",
        "g": 250,
        "extra_options": {"x264-params": "b-adapt=0:scenecut=0"},
    }
    return write(
        tmp_path_factory.mktemp("h264"), {TOP: "video"}, encoder, file_mb=0.007
    )


@pytest.fixture
def copy(h264, tmp_path):
    return shutil.copytree(h264[0], tmp_path / "copy")


def read(folder, size=SIZE, **layout):
    return LeRobotDataset(folder, Layout(**{"units": UNITS} | layout), size)


def pixels(frames):
    return (255 * frames).round().astype(np.uint8).transpose(0, 2, 3, 1)


def left_out(folder):
    return dict(gather([read(folder)], folder).left_out)


def edit_info(folder, change):
    path = folder / "meta/info.json"
    info = json.loads(path.read_text())
    change(info)
    path.write_text(json.dumps(info))


def edit_cell(path, column, row, change):
    table = pq.read_table(path)
    values = table[column].to_pylist()
    values[row] = change(values[row])
    edited = pa.array(values, table[column].type)
    pq.write_table(
        table.set_column(table.column_names.index(column), column, edited), path
    )


@pytest.mark.parametrize(
    ("name", "cameras", "split"),
    [("written", [TOP, HAND], "data"), ("h264", [TOP], "videos")],
)
def test_episodes_are_what_lerobot_reads_back(request, name, cameras, split):
    folder, theirs = request.getfixturevalue(name)
    dataset = read(folder)
    files = list((folder / split).rglob("file-*"))
    assert 1 < len(files) < len(dataset) == len(EPISODES)

    for index, (start, stop) in enumerate(pairwise(STARTS)):
        episode = dataset.episode(index)
        views = np.stack([pixels(theirs[key][start:stop]) for key in cameras], 1)
        np.testing.assert_array_equal(np.stack(list(episode.frames())), views)
        for ours, key in ((episode.state, STATE), (episode.actions, "action")):
            factors = [np.pi / 180, np.pi / 180, 0.0005]
            np.testing.assert_allclose(ours, theirs[key][start:stop] * factors, 1e-6)
        tasks = set(theirs["task"][start:stop])
        assert episode.instruction == (tasks.pop() if len(tasks) == 1 else None)

    rig = episode.rig
    assert rig.rate_hz == 30
    assert rig.state == rig.action
    assert rig.state.names == ("pan", "lift", "gripper")
    assert rig.state.units == ("rad", "rad", "m")


def test_chosen_camera_is_renamed_and_resized_as_the_daemon_would(written):
    folder, theirs = written
    episode = read(folder, (32, 24), camera=["hand=wrist:192x128"]).episode(0)

    (camera,) = episode.rig.cameras
    assert (camera.name, camera.source, camera.size) == ("wrist", (192, 128), (32, 24))
    first = Image.fromarray(pixels(theirs[HAND])[0])
    resized = first.resize((32, 24), Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(next(episode.frames())[0], resized)


def test_training_on_a_dataset_needs_no_lerobot(written, policy, tmp_path):
    out = tmp_path / "trained.safetensors"
    options = ["--preset", "tiny", "--steps", 3, "--units", UNITS, "--cpu"]
    report = policy(
        "train", written[0], "--out", out, *options, "--joints", "a,b,gripper"
    )

    assert (report["episodes"], report["left_out"], report["steps"]) == (5, 0, 3)
    trained = Checkpoint.load(out)
    interface = trained.model.interface
    assert interface.rate_hz == 30
    assert interface.action.names == ("a", "b", "gripper")
    assert [camera.name for camera in interface.cameras] == ["top", "hand"]
    mean = np.deg2rad(written[1][STATE][:, :2].mean(0))
    np.testing.assert_allclose(interface.state.offset[:2], mean, atol=1e-4)


def test_values_with_no_unit_are_learned_as_they_are(written, policy, tmp_path):
    options = ["--preset", "tiny", "--steps", 1, "--units", "none", "--cpu"]
    options += ["--action-joints", "dx,dy,gripper", "--out", tmp_path / "out"]
    policy("train", written[0], *options)

    action = Checkpoint.load(tmp_path / "out").model.interface.action
    assert (action.names, action.units) == (("dx", "dy", "gripper"), ("1",) * 3)
    np.testing.assert_allclose(action.offset, written[1]["action"].mean(0), atol=1e-3)


def test_rig_is_shown_and_checked_before_the_first_step(written, refusal, tmp_path):
    options = ["--preset", "tiny", "--camera", "top=side", "--out", tmp_path / "out"]
    # The dataset holds degrees.
    message = refusal("train", written[0], *options, "--units", "rad,gripper=mm")

    assert "rate: 30 Hz\njoints: pan (rad), lift (rad), gripper (m)\n" in message
    assert "camera side: 96x64, crop 0,0,96,64, resized to 32x24\n" in message
    assert "cameras left out: hand\n" in message
    assert "--units" in message.partition("error: ")[2]
    assert not list(tmp_path.iterdir())


def test_dataset_without_its_data_files_is_to_be_copied_again(copy):
    shutil.rmtree(copy / "data")

    with pytest.raises(InputError, match=r"is missing.*download the dataset again"):
        left_out(copy)


def test_episodes_in_a_missing_or_cut_file_are_left_out_by_its_name(copy):
    first, *_, last = sorted(copy.rglob("*.mp4"))
    first.unlink()
    last.write_bytes(last.read_bytes()[:200])

    assert set(left_out(copy)) == {
        f"whose {first.relative_to(copy)} is missing",
        f"whose {last.relative_to(copy)} is unreadable",
    }


@pytest.mark.parametrize(
    ("file", "column", "change", "reason"),
    [
        ("data", "frame_index", lambda index: index + 1, "with gaps"),
        ("data", "timestamp", lambda time: time + 0.02, "with gaps"),
        (
            "data",
            STATE,
            lambda _: [0, np.nan, 0],
            "with joint values that are not finite",
        ),
        ("meta/episodes", "length", lambda length: length + 1, "with gaps"),
        (
            "meta/episodes",
            f"videos/{TOP}/to_timestamp",
            lambda time: time - 1 / 30,
            f"with gaps in {TOP}",
        ),
    ],
)
def test_episode_with_a_flaw_is_left_out_for_it(copy, file, column, change, reason):
    edit_cell(copy / file / "chunk-000/file-000.parquet", column, 1, change)

    assert left_out(copy) == {reason: 1}


def test_damaged_picture_names_its_episode(written, tmp_path):
    folder = shutil.copytree(written[0], tmp_path / "copy")
    path = folder / "data/chunk-000/file-000.parquet"
    edit_cell(path, HAND, 2, lambda cell: cell | {"bytes": cell["bytes"][:99]})

    with pytest.raises(InputError, match="a picture in episode 0 of"):
        list(read(folder).episode(0).frames())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda info: info.update(codebase_version="v2.1"), "version v2.1"),
        (lambda info: info.update(storage_format="lance"), "stored as lance"),
        (lambda info: info.update(total_episodes=6), "describes 5 episodes"),
        (lambda info: info.update(fps=0), "fps is 0"),
        (lambda info: info.update(data_path="{episode}"), "is damaged"),
        (lambda info: info["features"].pop("action"), "named action"),
        (
            lambda info: info["features"][TOP]["info"].update(is_depth_map=True),
            "no colour camera",
        ),
    ],
)
def test_unsupported_dataset_is_refused_by_name(copy, change, cause):
    edit_info(copy, change)

    with pytest.raises(InputError, match=cause):
        read(copy)


def test_missing_tasks_are_refused_by_name(copy):
    (copy / "meta/tasks.parquet").unlink()

    with pytest.raises(InputError, match=r"tasks\.parquet is missing"):
        read(copy)
