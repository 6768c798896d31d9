"""Replay as a debugger: seeking, folders, control alone, what-if, explain and inspect."""

import os
import shutil
import struct
from pathlib import Path
from xml.etree import ElementTree

import episode_files
import numpy as np
import pytest
import toy_bundle
from conftest import REPOSITORY, Lab

DEMO = REPOSITORY / "models/demo"


@pytest.fixture(scope="module")
def shelf(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("shelf"))
    return {
        "recat": lab.record("recat", "--episodes", 3),
        "memoact": lab.record("memoact", "--policy", "memoact"),
        "timer": lab.record("timer", "--task", "timer", "--seed", 1),
    }


def dumped(lab, *arguments):
    code, report = lab.tactus(*arguments, "--dump", "dump.npz")
    assert code == 0, report
    return report, dict(np.load(lab.folder / "dump.npz"))


def grips(lab, recording):
    """The ticks at which the gripper closes and opens, and the joints."""
    joints = dumped(lab, "inspect", recording)[1]["joint_states"]
    return np.flatnonzero(np.diff(joints[:, 7] < 0.06)) + 1, joints


def copy_of(lab, recording):
    return Path(shutil.copytree(recording.parent, lab.folder / "copy")) / recording.name


def largest(report):
    return max(joint["largest_change"] for joint in report["joints"])


@pytest.mark.parametrize(
    ("name", "tick", "first"), [("timer", 500, 450), ("memoact", 180, 150)]
)
def test_seek_gives_the_memory_that_running_from_the_start_does(
    lab, shelf, name, tick, first
):
    recording = shelf[name][0]
    sought, ours = dumped(lab, "replay", recording, "--tick", tick)
    _, theirs = dumped(lab, "replay", recording, "--ticks", f"0-{tick}")

    assert (sought["first_tick"], sought["ticks"]) == (first, tick + 1 - first)
    assert {key.split(".")[0] for key in ours} >= {"memory", "feature"}
    np.testing.assert_equal(ours, theirs)
    code, rest = lab.tactus("replay", recording, "--ticks", f"{tick}-")
    assert (code, rest["first_tick"] + rest["ticks"]) == (0, rest["outcome"]["ticks"])
    assert "no tick 9000" in lab.tactus("replay", recording, "--tick", 9000)[1]["error"]


@pytest.mark.parametrize(
    ("options", "timing"),
    [
        (["--delay", 0], {}),
        (["--delay", 4], {}),
        (["--delay", 4], {"stride": 4}),
        (["--cadence", "wait", "--delay", 3], {"measures_time": False}),
        (["--memory", "off"], {}),
    ],
)
def test_seek_and_control_alone_follow_every_pacing(lab, options, timing):
    bundle = toy_bundle.write(
        lab.folder / "toy", noise=1e-3, max_steps=340, timing=timing
    )
    (recording,) = lab.record("out", "--bundle", bundle, *options)
    code, replay = lab.tactus("replay", recording, "--ticks", "330-")
    assert (code, replay["incomplete"]) == (0, None)
    assert replay["first_tick"] > 150

    shutil.rmtree(bundle)
    code, replay = lab.tactus("replay", recording, "--control-only")
    assert (code, replay["ticks"]) == (0, replay["outcome"]["ticks"])


def test_control_alone_finds_a_command_that_no_chunk_holds(lab, shelf):
    recording, edited = shelf["recat"][0], lab.folder / "edited.mcap"
    position = episode_files.commands(episode_files.read(recording))[40][1][3]

    def edit(topic, tick, data):
        wrong = data.replace(
            struct.pack("<d", position), struct.pack("<d", position + 1e-9)
        )
        return wrong if (topic, tick) == ("/joint_commands", 40) else data

    episode_files.rewrite(recording, edited, edit)
    code, replay = lab.tactus("replay", edited, "--control-only")
    assert (code, replay["first_divergence"]) == (1, 40)


def test_damage_is_named_by_every_command_and_only_a_snapshot_leads_past_it(lab, shelf):
    recording = copy_of(lab, shelf["timer"][0])
    whole, chunks = recording.read_bytes(), episode_files.chunks(recording)
    episode_files.damage(recording, [chunks[3]])
    for command in (
        ["replay"],
        ["inspect"],
        ["what-if", "--seed", 1],
        ["explain", "--tick", 99],
    ):
        code, text = lab.text(command[0], recording, *command[1:])
        assert code == 1
        assert "corrupt at tick 46" in text
    assert "0-299 were not read" in lab.text("replay", recording, "--tick", 320)[1]

    length = chunks[3][0] + 4
    recording.write_bytes(whole[:length] + b"\x01" + whole[length + 1 :])
    code, replay = lab.tactus("replay", recording)
    assert (code, replay["ticks"], replay["damaged"]) == (1, 46, True)

    # Without its second snapshot, a cache has to be computed again from the first.
    recording.write_bytes(whole.replace(b'"next_plan":300', b'"next_plan":301'))
    code, replay = lab.tactus("replay", recording, "--tick", 480)
    assert (code, replay["first_tick"]) == (0, 150)

    recording.write_bytes(whole[: len(whole) * 3 // 4])
    code, replay = lab.tactus("replay", recording, "--ticks", "330-")
    assert (code, replay["first_tick"]) == (0, 300)
    assert "cut short" in replay["incomplete"]


def test_folder_is_a_regression_test(lab, shelf):
    for name in ("recat", "memoact"):
        shutil.copytree(shelf[name][0].parent, lab.folder / "all" / name)
    assert lab.tactus("demonstrate", "--record", "all/expert")[0] == 0
    code, report = lab.tactus("replay", "all")
    assert (code, report["episodes"], report["demonstrations"]) == (0, 4, 1)

    second = lab.folder / "all/recat/episode-000002.mcap"
    episode_files.rewrite(
        shelf["recat"][1], second, lambda _, tick, data: tick != 9 and data
    )
    code, report = lab.tactus("replay", "all", "--bundle", DEMO / "recat-recall")
    failures = sorted(filter(None, (each["failure"] for each in report["results"])))
    assert (code, report["failed"]) == (1, 2)
    assert episode_files.header(shelf["memoact"][0])["policy"]["hash"] in failures[0]
    assert "tick 9 is missing" in failures[1]


def test_what_if_gives_each_change_in_joint_units_and_plots_it(lab):
    bundles = [
        toy_bundle.write(lab.folder / name, turn=("joint2", 0.001), **options)
        for name, options in (("own", {}), ("other", {"timing": {"execute": 2}}))
    ]
    (recording,) = lab.record("out", "--bundle", bundles[0])
    code, report = lab.tactus(
        "what-if", recording, "--clear-memory", 10, "--plot", "p.svg"
    )

    # The toy turns by its count of steps, and the plan from tick 12 is the first to miss ten.
    assert (code, report["open_loop"], report["first_change"]) == (0, True, 13)
    changes = {joint["name"]: joint["largest_change"] for joint in report["joints"]}
    assert changes == pytest.approx(
        dict.fromkeys(changes, 0) | {"joint2": 0.01}, abs=1e-6
    )
    plot = ElementTree.parse(lab.folder / "p.svg")
    assert len(plot.findall(".//{*}polyline")) == 3 * 8
    assert "Open-loop" in plot.findtext("{*}title")
    assert lab.text("what-if", recording, "--seed", 3)[1].startswith("Open-loop")

    graft = ["--memory-from", recording, "--at", 10, "--their-tick", 7]
    assert largest(lab.tactus("what-if", recording, *graft)[1]) == pytest.approx(
        0.003, abs=1e-6
    )
    code, report = lab.tactus("what-if", recording, "--bundle", bundles[1])
    assert (code, report["ticks"]) == (0, 30)
    assert largest(report) < 1e-6


def test_what_if_changes_only_what_is_asked(lab, shelf):
    recording, memoact = shelf["recat"][0], shelf["memoact"][0]
    ask = lambda *words, file=recording: lab.tactus("what-if", file, *words)[1]

    assert ask("--memory-from", recording, "--at", 90)["first_change"] is None
    assert ask("--sampler", "steps=4")["first_change"] is None
    assert (
        ask("--blank-camera", "wrist", "--blank-ticks", "50-60")["first_change"] == 53
    )
    for change in (["--seed", 9], ["--sampler", "steps=1"], ["--blank-camera", "side"]):
        assert ask(*change)["first_change"] == 1
    assert 0 < largest(ask("--backend", "openvino")) < 1e-3
    assert 0 < largest(ask("--bundle", DEMO / "memoact-recall")) < 0.5
    assert 0 < largest(ask("--sampler", "kind=ddim,steps=5", file=memoact)) < 0.5

    assert lab.text("what-if", recording)[0] == lab.text("export", recording)[0] == 2
    for change, names in (
        (["--blank-camera", "top"], "side, wrist"),
        (["--clear-memory", 900], "no tick 900"),
        (["--sampler", "step=2"], "the nearest is `steps`"),
        (["--instruction", "go"], "reads no language"),
        (["--bundle", toy_bundle.write(lab.folder / "toy")], "no such pictures"),
    ):
        assert names in ask(*change)["error"]


@pytest.mark.parametrize(
    ("name", "index"), [("recat", 0), ("recat", 1), ("recat", 2), ("memoact", 0)]
)
def test_on_recall_explain_points_to_the_block_on_its_first_pad(
    lab, shelf, name, index
):
    recording = shelf[name][index]
    (picked, in_tray, picked_again, _), _ = grips(lab, recording)
    code, found = lab.tactus("explain", recording, "--tick", picked_again + 16)

    first, last = found["ranking"][0]["ticks"]
    assert code == 0
    assert first < picked and last < in_tray + 10
    for bank in found["banks"]:
        starts = [span[0] for span in bank["long"] + bank["short"]]
        assert starts == sorted(starts) and (starts[0], starts[-1]) == (
            0,
            found["plan_tick"],
        )
        merged = [
            e["merged"]["ticks"]
            for t, e in episode_files.events(recording)
            if e.get("merged") and t <= found["plan_tick"]
        ]
        assert [merge["ticks"] for merge in found["merges"]] == merged != []
    assert len(found["banks"]) == (name == "memoact")


def test_on_timer_explain_points_to_the_start_of_the_wait(lab, shelf):
    (recording,) = shelf["timer"]
    (_, on_stove, *_), joints = grips(lab, recording)
    moves = np.abs(np.diff(joints[:, :7], axis=0)).max(1) > 0.01
    acts = on_stove + 200 + moves[on_stove + 200 :].argmax()
    first, last = lab.tactus("explain", recording, "--tick", acts)[1]["ranking"][0][
        "ticks"
    ]

    assert first <= on_stove <= last <= first + acts / 4


def test_inspect_shows_the_ticks_before_a_fault_in_a_screenful_and_dumps_them(lab):
    bundle = toy_bundle.write(lab.folder / "toy", turn=("joint3", 0.25), max_steps=200)
    (recording,) = lab.record("out", "--bundle", bundle)
    code, text = lab.text("inspect", recording)
    report, arrays = dumped(lab, "inspect", recording, "--ticks", "2-7")

    assert code == 0 and len(text.splitlines()) <= 24
    last = text.splitlines()[-1].split()
    assert (int(last[0]), last[4], last[-1]) == (
        report["ticks"] - 1,
        "joint3",
        "limited",
    )
    assert "runtime fault" in text and report["reason"] in text

    topics, ticks = episode_files.read(recording), range(2, 8)
    assert arrays["tick"].tolist() == list(ticks)
    assert arrays["joint_names"].tolist() == topics["/joint_states"][0].name
    for name in ("joint_states", "joint_setpoints", "action"):
        assert arrays[name].tolist() == [
            list(topics[f"/{name}"][t].position) for t in ticks
        ]
    assert arrays["camera.side"].shape == (6, 6, 8, 3)
    assert arrays["camera.side"][-1].tobytes() == topics["/camera/side"][7].data
    assert arrays["plans"][0].ravel().tolist() == list(topics["/plan"][5].actions)


def test_recording_from_before_snapshots_had_bookmarks_opens_everywhere(lab):
    recording = shutil.copy(REPOSITORY / "tests/data/format-1.mcap", lab.folder)
    bundle = ["--bundle", DEMO / "recat-recall"]

    assert lab.tactus("label", "success", recording)[0] == 0
    (episode,) = lab.tactus("report", recording)[1]["episodes"]
    assert (episode["result"], episode["ticks"]) == ("success", 20)
    assert episode["sparc"] < 0
    for command in (
        ["replay", "--tick", 19, *bundle],
        ["replay", "--control-only", *bundle],
        ["what-if", "--seed", 1, *bundle],
        ["explain", "--tick", 19, *bundle],
        ["inspect"],
    ):
        code, report = lab.tactus(command[0], recording, *command[1:])
        assert (code, report.get("incomplete")) == (0, None), report


def test_explanation_is_the_same_on_one_core_and_follows_the_instruction(lab):
    options = [
        "--task",
        "count",
        "--instruction",
        "scoop four times",
        "--max-steps",
        120,
    ]
    (recording,) = lab.record("out", *options)
    words = ["explain", recording, "--tick", 119]
    one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]

    code, found = lab.tactus(*words)
    assert code == 0 and found["ranking"]
    assert lab.tactus(*words, within=one_core)[1] == found
