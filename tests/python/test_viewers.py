"""Recordings in Rerun, in the Foxglove layout and as a video."""

import json
import os
import re
import shutil
import subprocess
import sys

import av
import episode_files
import numpy as np
import pytest
from conftest import REPOSITORY, Lab
from hosts import AS_ROOT
from scipy.spatial.transform import Rotation

# Franka's published a, d and alpha, and the hand's tool centre point beyond the last joint.
PANDA = [
    (0, 0.333, 0),
    (0, 0, -90),
    (0, 0.316, 90),
    (0.0825, 0, 90),
    (-0.0825, 0.384, -90),
    (0, 0, 90),
    (0.088, 0.107 + 0.1034, 90),
]


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("seen")).record("out", "--max-steps", 40)[0]


def tip_of(steps):
    place, turn = np.zeros(3), Rotation.identity()
    for translation, rotation in steps:
        place, turn = place + turn.apply(translation), turn * rotation
    return place


def published_tip(joints):
    steps = []
    for (a, d, alpha), angle in zip(PANDA, joints[:7], strict=True):
        steps += [
            ([a, 0, 0], Rotation.from_euler("x", alpha, degrees=True)),
            ([0, 0, d], Rotation.from_euler("z", angle)),
        ]
    return tip_of(steps)


def test_rerun_finds_images_joints_and_an_arm_that_moves_as_the_makers_does(
    lab, recording
):
    # Rerun reports its use, so it gets no network and no home.
    script = REPOSITORY / "tests/support/rerun_reader.py"
    command = ["unshare", *AS_ROOT, "--net", sys.executable, script, recording]
    environment = os.environ | {"HOME": str(lab.folder), "RERUN_ANALYTICS": "0"}
    found = json.loads(subprocess.check_output(command, env=environment))
    topics = episode_files.read(recording)

    for camera in ("/camera/side", "/camera/wrist"):
        images = [bytes(image) for (image,) in found[camera]["Image:buffer"]]
        assert sorted(images) == sorted(bytes(m.data) for m in topics[camera].values())
    joints = [list(message.position) for message in topics["/joint_states"].values()]
    assert found["/joint_states/position"]["Scalars:scalars"] == joints

    columns = ("parent_frame", "child_frame", "translation", "quaternion")
    rows = zip(*(found["/tf"][f"Transform3D:{name}"] for name in columns), strict=True)
    last = {child: (parent, at, turn) for (parent,), (child,), (at,), (turn,) in rows}
    frame, steps = "main_tool", []
    while frame != "tf#/":
        frame, at, turn = last[frame]
        steps.insert(0, (at, Rotation.from_quat(turn)))
    assert tip_of(steps) == pytest.approx(published_tip(joints[-1]), abs=1e-4)

    rods = [entity for entity in found.values() if "Cylinders3D:lengths" in entity]
    assert len(rods) == 6
    assert all(rod["CoordinateFrame:frame"][0][0] in last for rod in rods)


def test_sparc_is_that_of_the_tools_speed(lab, recording):
    joints = episode_files.read(recording)["/joint_states"].values()
    tips = [published_tip(message.position) for message in joints]
    speeds = np.linalg.norm(np.diff(tips, axis=0), axis=1)
    heights = np.abs(np.fft.rfft(speeds, 64 * 16)) / speeds.sum()
    heights = heights[: np.flatnonzero(heights >= 0.05)[-1] + 1]
    arc = np.hypot(np.diff(heights), 1 / (len(heights) - 1)).sum()

    assert lab.tactus("inspect", recording)[1]["sparc"] == pytest.approx(-arc, abs=1e-4)


def test_foxglove_layout_places_each_panel_and_names_only_recorded_fields(recording):
    text = (REPOSITORY / "deploy/foxglove.json").read_text()
    layout, topics = json.loads(text), episode_files.read(recording)

    placed = re.findall(r'"(\w+!\w+)"', json.dumps(layout["layout"]))
    assert sorted(placed) == sorted(layout["configById"])
    paths = re.findall(r'"(/[\w/]+)(?:\.(\w+))?', text)
    assert len(paths) == 10
    for topic, field in paths:
        message = next(iter(topics[topic].values()))
        assert not field or hasattr(message, field)


def test_video_has_the_cameras_side_by_side_on_every_tick(lab, recording):
    code, report = lab.tactus("export", recording, "--video=-a b:é.mp4")
    assert (code, report["frames"]) == (0, 40)

    with av.open(str(lab.folder / "-a b:é.mp4")) as video:
        assert video.streams.video[0].average_rate == 15
        frames = [
            frame.to_ndarray(format="rgb24")[4::8, 4::8] for frame in video.decode()
        ]
    topics = episode_files.read(recording)
    picture = lambda name, tick: np.frombuffer(
        topics[name][tick].data, np.uint8
    ).reshape(48, 64, 3)
    recorded = [
        np.hstack([picture("/camera/side", t), picture("/camera/wrist", t)])
        for t in range(40)
    ]
    assert np.abs(np.subtract(frames, recorded, dtype=float)).mean() < 3

    code, report = lab.tactus(
        "export", recording, "--video", "b.mp4", environment={"PATH": ""}
    )
    assert (code, "install it" in report["error"]) == (1, True)
    assert [path.name for path in lab.folder.iterdir()] == ["-a b:é.mp4"]


@pytest.mark.parametrize("output", ["--video=a.mp4", "--lerobot=dataset"])
def test_interrupted_export_leaves_nothing_behind(lab, recording, output):
    ffmpeg = lab.folder / "ffmpeg"
    ffmpeg.write_text(
        f'#!/bin/sh\nkill $PPID\nsleep 1\nexec {shutil.which("ffmpeg")} "$@"\n'
    )
    ffmpeg.chmod(0o755)
    path = {"PATH": f"{lab.folder}:{os.environ['PATH']}"}

    words = ["--all"] if "lerobot" in output else []
    code, report = lab.tactus("export", recording, output, *words, environment=path)
    assert (code, "interrupted" in report["error"]) == (1, True)
    assert list(lab.folder.iterdir()) == [ffmpeg]
