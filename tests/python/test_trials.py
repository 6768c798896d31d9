"""An evaluation day, typed into tmux, and labels through the daemon."""

import json
import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import episode_files
import pytest
import toy_bundle
from conftest import BINARY, REPOSITORY, until

PLAN = """\ufeffstages = ["saisi", "posé"]\r
instruction = "turn <left>"\r
time_limit_s = 0.2
rounds = 10
seed = 70
policy = [{ name = "a", bundle = "toy a" }, { name = "b", bundle = "toy b" }]
start = [{ name = "left", setup = "block on the left" }, { name = "right" }]
"""


class Terminal:
    """`tactus trials` in a tmux server of its own."""

    def __init__(self, lab, plan="day.toml", endpoint=None):
        self.socket = Path(lab.sockets.name) / f"tmux-{os.urandom(4).hex()}"
        command = [BINARY, "trials", plan, "--connect", endpoint or lab.endpoint]
        script = f"{shlex.join(command)}; echo exit $?; sleep 600"
        place = ["-x", "200", "-y", "50", "-c", lab.folder]
        self.tmux("-f", "/dev/null", "new-session", "-d", *place, "sh", "-c", script)
        self.seen = 0
        lab.peers.append(self)

    def tmux(self, *words):
        command = ["tmux", "-u", "-S", self.socket, *words]
        return subprocess.run(command, capture_output=True, check=False).stdout.decode()

    def screen(self):
        return self.tmux("capture-pane", "-p", "-J", "-S", "-")

    def expect(self, pattern):
        """Waits for this, in the lines after the last that was expected."""
        find = lambda: re.compile(pattern).search(self.screen(), self.seen)
        found = until(find, self.screen)
        self.seen = found.end()
        return found

    def press(self, prompt, key):
        self.expect(re.escape(prompt))
        self.tmux("send-keys", "-l", key)

    def start(self, number):
        self.expect(f"Trial {number} of")
        self.press("[h] home", "h")
        self.press("[s] start", "s")

    def label(self, key):
        self.press("[2] posé", key)
        self.expect("saved")

    def kill(self):
        shell = self.tmux("display-message", "-p", "#{pane_pid}").strip()
        child = Path(f"/proc/{shell}/task/{shell}/children").read_text()
        os.kill(int(child), signal.SIGKILL)

    def stop(self):
        self.tmux("kill-server")


def prepare(lab, plan=PLAN):
    for name, turn in (("toy a", 0.001), ("toy b", 0.002)):
        toy_bundle.write(lab.folder / name, turn=("joint1", turn), max_steps=900)
    (lab.folder / "day.toml").write_text(plan)
    lab.run(lab.folder / "toy a")


def labels_of(episode):
    return [(each["label"], each["stage"], each["note"]) for each in episode["labels"]]


def test_day_of_20_trials_loses_no_label_to_a_kill_of_either_process(lab):
    prepare(lab)
    keys = dict(zip(range(1, 21), "yf1y2yyfy1yyy2yfyyy1", strict=True))
    meaning = {
        "y": ("success", "posé", None),
        "f": ("failure", None, None),
        "1": ("failure", "saisi", None),
        "2": ("failure", "posé", None),
    }

    def run(terminal, numbers):
        for number in numbers:
            terminal.start(number)
            terminal.label(keys[number])

    terminal = Terminal(lab)
    run(terminal, range(1, 4))
    terminal.press("[n] note", "n")
    terminal.press("type the note", "=lâché tôt\r")
    terminal.press("[l] relabel", "l")
    terminal.label("2")
    terminal.press("[h] home", "h")
    terminal.press("[s] start", "s")
    terminal.label(keys[4])
    run(terminal, range(5, 10))

    terminal.start(10)
    terminal.expect("trial 10 ended after 0.2 s: reached the time limit")
    terminal.kill()
    terminal = Terminal(lab)
    terminal.expect("trial 10 ended")
    terminal.label(keys[10])
    run(terminal, range(11, 14))

    terminal.expect("Trial 14 of")
    lab.daemon.kill()
    lab.daemon.wait()
    terminal.expect("Run the same command to go on(?s:.*)exit 1")
    lab.launch()
    terminal = Terminal(lab)
    terminal.start(14)
    terminal.label("v")
    run(terminal, range(14, 21))
    terminal.press("All trials are done", "q")
    terminal.expect("On 10 matched starts(?s:.*)exit 0")

    code, report = lab.tactus("report", "sessions/day")
    assert (code, report["trials"], report["successes"], report["void"]) == (
        0,
        20,
        12,
        1,
    )
    episodes = report["episodes"]
    assert labels_of(episodes.pop(13)) == [("void", None, None)]
    expected = [[meaning[key]] for key in keys.values()]
    expected[2] += [("failure", stage, "=lâché tôt") for stage in ("saisi", "posé")]
    assert [labels_of(episode) for episode in episodes] == expected

    hashes = {policy["name"]: policy["bundle_hash"] for policy in report["policies"]}
    assert len(set(hashes.values())) == len(report["policies"]) == 2
    assert "".join(episode["policy"] for episode in episodes[:8]) == "abbabaab"
    for number, episode in enumerate(episodes):
        trial = episode["trial"]
        assert (trial["number"], episode["seed"]) == (number + 1, 70 + number // 2)
        assert trial["start"] == ("left", "right")[number // 2 % 2]
        assert (episode["ticks"], episode["instruction"]) == (3, "turn <left>")
    assert lab.tactus("replay", "sessions/day")[1]["failed"] == 0


def test_only_a_key_at_its_prompt_moves_the_arm_and_any_other_stops_it(lab):
    prepare(lab, PLAN.replace("0.2", "50"))
    terminal = Terminal(lab)
    terminal.press("[h] home", "s")
    terminal.tmux("send-keys", "-l", "shs")
    assert lab.tactus("stop", "--connect", lab.endpoint)[1]["episode"] == 0
    until(lambda: "idle" in terminal.screen()[terminal.seen :])
    assert "[s] start" not in terminal.screen()

    terminal.tmux("send-keys", "-l", "h")
    terminal.press("Set the scene: block on the left", "s")
    until(lambda: re.search(r"running +\d.*tick \d\d", terminal.screen()))
    terminal.tmux("send-keys", "Escape")
    terminal.expect("stopped by the operator")
    terminal.label("v")

    terminal.start(1)
    lab.wait_for(lambda status: status["episode"] == 2 and status["tick"] > 3)
    terminal.kill()
    terminal = Terminal(lab)
    terminal.expect("trial 1 ended.*no heartbeat")
    terminal.label("v")

    terminal.start(1)
    lab.wait_for(lambda status: status["episode"] == 3 and status["tick"] > 20)
    lab.daemon.kill()
    lab.daemon.wait()
    lab.launch()
    terminal = Terminal(lab)
    terminal.expect("trial 1 ended in a runtime fault")
    terminal.label("f")
    terminal.press("[q] quit", "q")
    terminal.expect("exit 0")
    report = lab.tactus("report", "sessions")[1]
    assert [report[key] for key in ("trials", "faults", "failures", "void")] == [
        1,
        1,
        0,
        2,
    ]

    (lab.folder / "day.toml").write_text(PLAN.replace("seed = 70", "seed = 71"))
    Terminal(lab).expect("the plan has changed since trial 1")
    (lab.folder / "day.toml").write_text(PLAN.replace('"toy a"', '"toy c"'))
    toy_bundle.write(lab.folder / "toy c", max_steps=900)
    Terminal(lab).expect("toy c has the hash .* but `a` had")


def test_key_stops_a_motion_that_is_found_and_removed_files_pass_on_no_label(lab):
    prepare(lab)
    lab.ask("start")
    terminal = Terminal(lab)
    until(lambda: "[space] stop" in terminal.screen())
    terminal.tmux("send-keys", "Space")
    terminal.start(1)
    assert lab.status()["stops"] > 0
    terminal.label("f")

    terminal.expect("Trial 2 of")
    day = lab.folder / "sessions/day"
    (day / "episode-000001.mcap").unlink()
    (day / "episode-000002.mcap").write_bytes(b"\x89MCAP0\r\n")
    terminal.press("[h] home", "h")
    terminal.start(1)
    terminal.label("y")
    report = lab.tactus("report", day)[1]
    assert [labels_of(each) for each in report["episodes"]] == [
        [("success", "posé", None)]
    ]
    assert "000001.labels.jsonl has no recording" in report["remarks"][0]


@pytest.mark.parametrize(
    ("old", "new", "names"),
    [
        ("rounds", "round", "the nearest is `rounds`"),
        ("rounds = 10", "rounds = 0", "from 1 to"),
        ("seed = 70", 'name = "../up"', "cannot name a plan's folder"),
        ('name = "b"', 'name = "a"', "the policy `a` stands twice"),
        (', bundle = "toy b"', "", "`b` needs either"),
        ("0.2", "-1", "time_limit_s"),
        ("turn <left>", "x" * 5000, "at most 4096 bytes"),
        ("", "", "needs a terminal"),
    ],
)
def test_bad_plan_is_refused_before_anything_runs(lab, old, new, names):
    (lab.folder / "day.toml").write_text(PLAN.replace(old, new, 1))
    code, report = lab.tactus("trials", "day.toml", stdin=subprocess.DEVNULL)

    assert code == 1
    assert names in report["error"]


def test_labels_over_zenoh_and_a_trials_folder_that_stands_alone(lab, tmp_path_factory):
    lab.run()
    label = lambda **options: lab.ask("label", json.dumps(options))
    assert "no episode has run" in label(label="void")["reason"]
    assert "load that one" in lab.ask("start", '{"bundle_hash": "00"}')["reason"]

    trial = {"plan": "by-hand", "number": 1, "round": 1, "policy": "p"}
    outside = json.dumps({"trial": trial | {"plan": ".."}})
    assert not lab.ask("start", outside)["accepted"]
    assert lab.ask("start", json.dumps({"trial": trial}))["accepted"]
    assert "is running" in label(label="void")["reason"]
    lab.wait_for(lambda status: status["tick"] > 5)
    recording = Path(lab.carry_out("stop")["last_episode"]["recording"])
    assert episode_files.header(recording)["trial"]["plan"] == recording.parent.name

    assert label(label="failure", stage="picked", note="slipped")["accepted"]
    assert "no stage `piked`" in label(label="failure", stage="piked")["reason"]
    assert lab.tactus("label", "void", "--connect", lab.endpoint)[0] == 0
    lab.put("label", '{"label": "success", "recording": "by-hand/episode-000001.mcap"}')
    (episode,) = lab.ask("trials", '{"plan": "by-hand"}')["episodes"]
    assert labels_of(episode) == [
        ("failure", "picked", "slipped"),
        ("void", None, "slipped"),
        ("success", None, "slipped"),
    ]

    (foreign,) = lab.record(tmp_path_factory.mktemp("foreign"), "--max-steps", 2)
    for path in (foreign, os.path.relpath(foreign, lab.folder / "sessions")):
        assert (
            "among the recordings" in label(label="void", recording=str(path))["reason"]
        )
    assert not list(foreign.parent.glob("*.jsonl"))

    moved = recording.parent.rename(foreign.parent / "moved")
    assert lab.tactus("replay", moved)[1]["failed"] == 0
    example = Terminal(lab, str(REPOSITORY / "deploy/trials.toml"))
    example.expect("Trial 1 of 20: policy recat(?s:.*)home")
