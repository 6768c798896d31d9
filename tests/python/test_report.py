"""`tactus report` and `tactus label`, checked with SciPy and Python's own readers."""

import base64
import csv
import io
import json
import shutil
from html.parser import HTMLParser

import episode_files
import numpy as np
import pytest
import toy_bundle
from PIL import Image
from scipy import stats

AWKWARD = '=1+1</td><script>alert("é")</script>,\n"x" \x1b[2J'


def label(recording, verdict, **more):
    with recording.with_suffix(".labels.jsonl").open("a") as file:
        print(json.dumps({"label": verdict, **more}), file=file)


def record(lab, name, episodes, turn=0.01):
    bundle = toy_bundle.write(
        lab.folder / f"toy-{name}", turn=("joint1", turn), max_steps=8
    )
    return lab.record(name, "--bundle", bundle, "--episodes", episodes)


def test_intervals_and_the_paired_test_are_the_published_and_scipys(lab):
    first, second = record(lab, "a", 60), record(lab, "b", 60, 0.02)
    for recording in first[:40] + second[38:43]:
        label(recording, "success")
    for recording in first[40:50]:
        label(recording, "failure", stage="in_tray")
    report = lab.tactus("report", "a", "b", "a/../a")[1]

    assert (report["trials"], report["successes"]) == (120, 45)
    policies = sorted(report["policies"], key=lambda policy: -policy["successes"])
    intervals = [
        np.round(np.multiply(p["wilson95"], 100), 1).tolist() for p in policies
    ]
    assert intervals == [[54.1, 77.3], [3.6, 18.1]]
    assert [count for _, count in policies[0]["funnel"]] == [50, 50, 40, 40, 40]

    (pair,) = report["comparisons"]
    assert (pair["pairs"], sorted(pair["only"]), pair["within_noise"]) == (
        60,
        [3, 38],
        False,
    )
    assert pair["p"] == pytest.approx(stats.binomtest(3, 41).pvalue)

    for recording in second[:33]:
        label(recording, "success")
    (pair,) = lab.tactus("report", ".")[1]["comparisons"]
    assert pair["p"] == pytest.approx(stats.binomtest(3, 8).pvalue)
    assert "within noise" in lab.text("report", ".")[1]


def test_faults_stay_in_the_count_unless_void_and_are_always_listed(lab):
    files = record(lab, "day", 6)
    for recording in files[:3]:
        offset, _ = episode_files.chunks(recording)[-1]
        recording.write_bytes(recording.read_bytes()[: offset + 20])
    label(files[1], "void")
    label(files[2], "failure")
    label(files[3], "success")
    files[5].write_bytes(b"not a recording")
    code, report = lab.tactus("report", "day")

    keys = ("trials", "successes", "failures", "faults", "void", "void_faults")
    assert [report[key] for key in keys] == [4, 1, 1, 2, 1, 1]
    assert (code, len(report["unreadable"])) == (1, 1)
    faults, rest = (
        lab.text("report", "day")[1]
        .split("Runtime faults:")[1]
        .split("Policy failures:")
    )
    assert [file.name in faults for file in files] == [True] * 3 + [False] * 3
    assert files[4].name in rest and files[5].name in rest


def test_report_needs_no_frame_and_an_unindexed_file_gives_the_same(lab):
    (recording,) = lab.record("day", "--max-steps", 70)
    (whole,) = lab.tactus("report", "day")[1]["episodes"]
    assert whole["sparc"] < -1.4

    copy = shutil.copy(recording, lab.folder / "copy.mcap")
    episode_files.damage(recording, episode_files.chunks(recording))
    assert lab.tactus("report", "day")[1]["episodes"] == [whole]
    assert lab.tactus("replay", recording)[1]["damaged"]

    episode_files.rewrite(copy, recording, lambda topic, tick, data: data)
    assert lab.tactus("report", "day")[1]["episodes"] == [whole]


def test_copy_of_a_session_counts_once_with_its_labels(lab):
    record(lab, "day", 3)
    copy = shutil.copytree(lab.folder / "day", lab.folder / "backup")
    label(copy / "episode-000002.mcap", "success")
    report = lab.tactus("report", "day", "backup")[1]

    assert (report["trials"], report["successes"], len(report["remarks"])) == (3, 1, 3)


def test_correction_keeps_the_earlier_label_and_a_bad_one_changes_nothing(lab):
    (recording,) = record(lab, "day", 1)
    assert (
        lab.tactus(
            "label", "failure", recording, "--stage", "picked", "--note", "-3 cm"
        )[0]
        == 0
    )
    assert lab.tactus("label", "success", recording)[0] == 0
    for arguments, names in (
        ([recording, "--stage", "nowhere"], "picked, in_tray"),
        ([recording, "--note", "x" * 3000], "at most 2000"),
        (["toy-day/policy.toml"], ".mcap"),
        (["missing.mcap"], "missing.mcap"),
    ):
        assert names in lab.tactus("label", "void", *arguments)[1]["error"]

    (episode,) = lab.tactus("report", "day")[1]["episodes"]
    assert [each["label"] for each in episode["labels"]] == ["failure", "success"]
    assert (episode["result"], episode["note"]) == ("success", "-3 cm")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.sources = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_notes_and_instructions_stay_text_and_the_page_stands_alone(lab):
    instruction = "@SUM(A1) <b>now</b>"
    (recording,) = lab.record("day", "--max-steps", 30, "--instruction", instruction)
    assert lab.tactus("label", "failure", recording, "--note", AWKWARD)[0] == 0
    code, text = lab.text("report", "day", "--html", "r.html", "--csv", "r.csv")
    assert (code, "\x1b" in text) == (0, False)

    with (lab.folder / "r.csv").open(newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["note"], row["instruction"]) == (f"'{AWKWARD}", f"'{instruction}")
    assert (row["result"], float(row["duration_s"])) == ("failure", 2)
    assert float(row["sparc"]) < 0

    page = Page((lab.folder / "r.html").read_text())
    assert AWKWARD in page.texts and instruction in page.texts
    assert "script" not in page.tags and page.tags.count("svg") == 5
    (source,) = page.sources
    stills = np.asarray(Image.open(io.BytesIO(base64.b64decode(source.split(",")[1]))))
    frames = episode_files.read(recording)["/camera/side"]
    gaps = [
        [
            np.abs(
                still - np.frombuffer(frames[tick].data, np.uint8).reshape(48, 64, 3)
            ).mean()
            for tick in (0, 29)
        ]
        for still in np.split(stills.astype(float), 6, axis=1)[::5]
    ]
    assert gaps[0][0] < gaps[0][1] and gaps[1][1] < gaps[1][0]

    before = recording.read_bytes()
    assert lab.text("report", "day", "--html", recording)[0] == 2
    assert recording.read_bytes() == before
