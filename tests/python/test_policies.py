"""What a bundle can ask of the daemon: waiting, strides, kinds of action, language and banks."""

import json

import episode_files
import numpy as np
import pytest
import toy_bundle
from episode_files import commands
from toy_bundle import HOME

TIMELESS = {"measures_time": False}


def evaluate(lab, *arguments):
    code, result = lab.tactus("eval", "--record", "out", *arguments)
    assert code == 0, result
    return result["results"][0]


def assert_replays(lab, outcome):
    code, replay = lab.tactus("replay", outcome["recording"])
    assert (code, replay["ticks"]) == (0, outcome["ticks"]), replay


def distinct_targets(outcome):
    actions = episode_files.read(outcome["recording"])["/action"].values()
    return list(dict.fromkeys(tuple(action.position) for action in actions))


def test_arm_holds_for_plans_slower_than_its_silence_limit_and_loses_no_action(lab):
    bundle = toy_bundle.write(
        lab.folder / "toy",
        turn=("joint1", 0.01),
        noise=0.0005,
        max_steps=12,
        timing=TIMELESS,
    )
    slow = "[sim.inject]\nplanner_delay_ms = [1200, 1400]"
    lab.run(bundle, slow, policy='cadence = "wait"')
    assert lab.status()["cadence"] == "wait"
    outcome = lab.episode(seed=3)

    assert (outcome["reason"], outcome["late_plans"]) == ("reached max_steps, 12", 0)
    assert outcome["ticks"] - 12 == outcome["waited_ticks"] >= 3 * 18
    targets = distinct_targets(outcome)
    expected = 0.01 * np.arange(1, 13)
    assert [target[0] for target in targets] == pytest.approx(expected, abs=0.003)

    # While the second plan is made, the arm stands at the first chunk's last executed action.
    topics = episode_files.read(outcome["recording"])
    second_arrives = sorted(topics["/plan"])[1]
    held = topics["/joint_states"][second_arrives].position
    assert list(held[:7]) == pytest.approx(targets[3][:7], abs=1e-4)

    # How long the plans took changed neither memory nor noise.
    quick = evaluate(lab, "--bundle", bundle, "--seed", 3, "--cadence", "wait")
    assert (quick["waited_ticks"], distinct_targets(quick)) == (3, targets)
    assert_replays(lab, outcome)


def test_bundle_that_measures_time_may_not_wait_even_if_its_manifest_is_edited(lab):
    bundle = toy_bundle.write(lab.folder / "toy")
    code, result = lab.tactus("eval", "--bundle", bundle, "--cadence", "wait")
    assert code != 0 and "measures time" in result["error"]

    manifest = bundle / "policy.toml"
    edited = manifest.read_text().replace("[timing]", "[timing]\nmeasures_time = false")
    manifest.write_text(edited)
    code, result = lab.tactus("eval", "--bundle", bundle, "--cadence", "wait")
    assert code != 0 and "trained with true" in result["error"]


def test_memory_with_a_stride_steps_only_on_those_ticks(lab):
    bundle = toy_bundle.write(lab.folder / "toy", max_steps=310, timing={"stride": 4})
    outcome = evaluate(lab, "--bundle", bundle)
    topics = episode_files.read(outcome["recording"])

    counted = {k: t.features[0] for k, t in topics["/tick"].items() if t.features}
    assert counted == {tick: tick // 4 + 1 for tick in range(0, 310, 4)}
    # Between them, the snapshots hold each row of the cache once.
    snapshots = [list(memory.values) for memory in topics["/memory"].values()]
    assert snapshots == [[38] + [1] * 38, [75] + [1] * 37]
    assert_replays(lab, outcome)


@pytest.mark.parametrize(
    ("kind", "action", "moved"),
    [
        ("relative", 0.01, [0.01, 0.01, 0.01]),
        ("delta", 0.002, [0.004, 0.006, 0.008]),
        ("velocity", 0.03, [0.004, 0.006, 0.008]),
    ],
)
def test_changes_count_from_the_joints_at_the_plans_tick(lab, kind, action, moved):
    # In another order than the rig's, to show that the joints are found by name.
    pose = dict.fromkeys(reversed(HOME), 0.0) | {"joint4": action, "gripper": 0.05}
    meaning = {"kind": kind, "absolute": ["gripper"]}
    bundle = toy_bundle.write(lab.folder / "toy", pose=pose, action=meaning)
    outcome = evaluate(lab, "--bundle", bundle)
    topics = episode_files.read(outcome["recording"])

    for planned in range(0, 28, 4):
        measured = np.array(topics["/joint_states"][planned].position)
        expected = np.tile(measured, (3, 1))
        expected[:, 3] += moved
        expected[:, 7] = 0.05
        sent = np.array(commands(topics)[planned + 1])[:, ::-1]
        assert sent == pytest.approx(expected, abs=1e-6)
    assert measured[3] > HOME["joint4"] + 0.015
    assert_replays(lab, outcome)


def test_changes_after_a_wait_count_from_the_held_action_and_the_last_plan_runs(lab):
    pose = dict.fromkeys(HOME, 0.0) | {"joint1": 0.02}
    options = {"action": {"kind": "delta"}, "timing": TIMELESS, "max_steps": 13}
    bundle = toy_bundle.write(lab.folder / "toy", pose=pose, **options)
    targets = distinct_targets(evaluate(lab, "--bundle", bundle, "--cadence", "wait"))

    expected = 0.02 * np.arange(1, 14)
    assert [target[0] for target in targets] == pytest.approx(expected, abs=1e-6)


def test_changes_that_keep_pushing_at_a_wall_are_a_fault_and_free_ones_are_not(lab):
    def run(joint):
        pose = dict.fromkeys(HOME, 0.0) | {joint: 0.012}
        options = {"action": {"kind": "delta"}, "max_steps": 150}
        bundle = toy_bundle.write(lab.folder / joint, pose=pose, **options)
        _, result = lab.tactus("eval", "--bundle", bundle, "--record", "out")
        return result["results"][0]

    assert run("joint7")["reason"] == "reached max_steps, 150"
    outcome = run("joint2")
    assert outcome["fault"] and "held joint2 back" in outcome["reason"]
    assert_replays(lab, outcome)


def test_late_plan_of_a_strided_policy_leaves_no_gap_and_replays(lab):
    options = {"turn": ("joint1", 0.002), "timing": {"stride": 4}, "max_steps": 45}
    bundle = toy_bundle.write(lab.folder / "toy", **options)
    lab.run(bundle, "[sim.inject]\nplanner_delay_ms = [280, 300]")
    outcome = lab.episode()

    topics = episode_files.read(outcome["recording"])
    assert outcome["late_plans"] > 3
    assert all(plan.planned_at_tick % 4 == 0 for plan in topics["/plan"].values())
    assert sorted(commands(topics)) == list(range(min(topics["/plan"]), 45))
    assert_replays(lab, outcome)


def test_instruction_comes_with_start_and_a_bad_one_moves_nothing(lab):
    bundle = toy_bundle.write(lab.folder / "toy", max_steps=8, language=True)
    lab.run(bundle, policy='instruction = "left"')

    for instruction, cause in [
        ("turn left turn right", "has 4 tokens, and the policy reads at most 3"),
        ("turn around", 'cannot spell "around"'),
        (" ", "needs an instruction"),
    ]:
        answer = lab.ask("start", json.dumps({"instruction": instruction}))
        assert cause in answer["reason"]
        assert (answer["status"]["state"], answer["status"]["episode"]) == ("idle", 0)

    target = ["--connect", lab.endpoint]
    code, status = lab.tactus("start", "--instruction", "turn  right", *target)
    assert (code, status["instruction"]) == (0, "turn  right")
    told = lab.wait_for(lambda status: status["state"] == "idle")["last_episode"]
    untold = lab.carry_out("start")["last_episode"]
    lab.close()

    for outcome, text, said in [(told, "turn  right", 101), (untold, "left", 10)]:
        assert episode_files.header(outcome["recording"])["instruction"] == text
        ticks = episode_files.read(outcome["recording"])["/tick"].values()
        assert {tick.features[-1] for tick in ticks} == {said}
        assert_replays(lab, outcome)


def test_recording_shows_every_consolidation_and_the_ticks_of_each_token(lab):
    outcome = evaluate(lab, "--policy", "memoact")
    events = [
        (tick, event)
        for tick, event in episode_files.events(outcome["recording"])
        if event["event"] == "consolidation"
    ]

    # The demo's memory steps on every fourth tick, and its short bank is full after six steps.
    assert [tick for tick, _ in events] == list(range(24, outcome["ticks"], 12))
    long = []
    for tick, event in events:
        assert event["summarised"] == [[t, t] for t in range(tick - 24, tick - 12, 4)]
        assert event["short"] == [[t, t] for t in range(tick - 12, tick + 1, 4)]
        assert (event["merged"] is not None) == (len(long) == 8)
        if merged := event["merged"]:
            pair = slice(merged["place"], merged["place"] + 2)
            assert long[pair] == merged["ticks"]
            long[pair] = [[merged["ticks"][0][0], merged["ticks"][1][1]]]
        long.append([tick - 24, tick - 16])
        assert event["long"] == long

    assert sum(event["merged"] is not None for _, event in events) >= 3
    assert_replays(lab, outcome)


def test_transfer_in_real_time_films_the_second_arm_from_its_own_wrist(lab):
    pose = {
        f"{side}_{name}": value
        for side in ("left", "right")
        for name, value in toy_bundle.HOME.items()
    }
    cameras = ("left_wrist", "right_wrist")
    bundle = toy_bundle.write(
        lab.folder / "toy", pose=pose, turn=("right_joint1", 0.01), camera=cameras
    )
    options = ["--bundle", bundle, "--record", "out", "--listen", lab.endpoint]
    (outcome,) = lab.tactus("demo", "--task", "transfer", *options)[1]["results"]
    assert outcome["reason"] == "reached max_steps, 30"

    topics = episode_files.read(outcome["recording"])
    moved = [
        topics[f"/camera/{c}"][5].data != topics[f"/camera/{c}"][29].data
        for c in cameras
    ]
    assert moved == [False, True]
