"""The loop and the envelope, seen through toy policies whose every action is known."""

import time

import episode_files
import numpy as np
import pytest
import toy_bundle
from episode_files import commands, nanoseconds


def test_still_scene_for_30_s_advances_memory_450_times_on_the_grid(lab):
    lab.run(toy_bundle.write(lab.folder / "toy", max_steps=450))
    began = time.monotonic()
    outcome = lab.episode()
    assert time.monotonic() - began >= 30
    assert (outcome["ticks"], outcome["reason"]) == (450, "reached max_steps, 450")

    topics = episode_files.read(outcome["recording"])
    ticks = [topics["/tick"][tick] for tick in range(450)]
    assert [list(tick.features) for tick in ticks] == [[n, n] for n in range(1, 451)]

    instants = np.array([nanoseconds(tick.header.stamp) for tick in ticks])
    assert np.array_equal(instants - instants[0], np.round(np.arange(450) * 1e9 / 15))
    images = topics["/camera/side"].values()
    assert len({bytes(image.data) for image in images}) == 1

    # The grid is in phase with the main camera.
    captured = np.array([nanoseconds(image.header.stamp) for image in images])
    assert np.abs(captured - instants).max() < 10_000
    assert list(topics["/memory"][299].values) == [300] + [1] * 150


def test_live_and_lock_step_send_the_same_commands(lab):
    bundle = toy_bundle.write(lab.folder / "toy", turn=("joint1", 0.005), noise=0.001)
    lab.run(bundle)
    live = commands(episode_files.read(lab.episode(seed=5)["recording"]))

    def lock_step(seed):
        arguments = [
            "--bundle",
            bundle,
            "--seed",
            seed,
            "--delay",
            4,
            "--record",
            "out",
        ]
        _, result = lab.tactus("eval", *arguments)
        return commands(episode_files.read(result["results"][0]["recording"]))

    assert sorted(live) == list(range(4, 30))
    assert live == lock_step(5)
    assert live != lock_step(6)


def test_late_chunks_are_never_shifted_in_time(lab):
    bundle = toy_bundle.write(lab.folder / "toy", turn=("joint1", 0.004), max_steps=75)
    lab.run(bundle, "[sim.inject]\nplanner_delay_ms = [280, 600]")
    outcome = lab.episode()
    assert outcome["ticks"] == 75 and outcome["late_plans"] > 3

    all_sent = commands(episode_files.read(outcome["recording"]))
    assert len(all_sent) > 30
    for tick, actions in all_sent.items():
        due = [0.004 * (tick + 1 + ahead) for ahead in range(len(actions))]
        assert [action[0] for action in actions] == pytest.approx(due, abs=1e-5)


def test_joints_match_by_name_whatever_their_order(lab):
    pose = dict(reversed(toy_bundle.HOME.items()))
    bundle = toy_bundle.write(lab.folder / "toy", pose=pose, turn=("joint3", 0.005))
    _, result = lab.tactus("eval", "--bundle", bundle, "--record", "out")

    last = episode_files.read(result["results"][0]["recording"])["/joint_setpoints"][29]
    expected = {**toy_bundle.HOME, "joint3": 0.005 * 29}
    assert dict(zip(last.name, last.position, strict=True)) == pytest.approx(
        expected, abs=1e-3
    )


def test_raw_and_limited_actions_are_recorded_and_sustained_limiting_is_a_fault(lab):
    bundle = toy_bundle.write(lab.folder / "toy", turn=("joint1", 0.02), max_steps=100)
    lab.run(bundle, "[arms.main.limits]\nmax = [0.2, 1, 1, -1, 1, 3, 2]")
    lab.ask("start")
    status = lab.wait_for(lambda status: status["state"] == "fault")
    assert (
        "joint1 asked for" in status["reason"]
        and "limited to 0.200" in status["reason"]
    )
    assert not lab.ask("home")["accepted"]

    assert lab.ask("recover")["accepted"]
    lab.wait_for(lambda status: status["state"] == "idle")
    lab.put("home")
    lab.wait_for(
        lambda status: (status["state"], status["reason"]) == ("idle", "at home")
    )
    lab.close()

    topics = episode_files.read(status["last_episode"]["recording"])
    assert max(action.position[0] for action in topics["/action"].values()) > 0.35
    assert (
        0.199
        < max(state.position[0] for state in topics["/joint_setpoints"].values())
        <= 0.2
    )
    assert topics["/tick"][max(topics["/tick"])].limited


def test_nan_from_the_model_never_reaches_the_arm(lab):
    lab.run(toy_bundle.write(lab.folder / "toy", turn=("joint1", 0.005), sound_for=10))
    outcome = lab.episode()
    assert outcome["fault"] and "plan from tick 12" in outcome["reason"]
    assert "not a finite number" in outcome["reason"]

    topics = episode_files.read(outcome["recording"])
    assert np.isnan(topics["/plan"][max(topics["/plan"])].actions).all()
    assert np.isfinite(np.concatenate(list(commands(topics).values()))).all()
    code, replay = lab.tactus("replay", outcome["recording"])
    assert (code, replay["first_divergence"]) == (0, None)


def test_rate_that_cannot_be_held_is_refused_live_but_runs_in_lock_step(lab):
    # 9 GFLOP in 4 ms is beyond any one core.
    bundle = toy_bundle.write(lab.folder / "toy", rate_hz=200.0, matrix_side=1024)
    code, result = lab.tactus("demo", "--bundle", bundle, "--listen", lab.endpoint)
    assert code == 78
    for words in ("cannot hold the bundle's 200 Hz", "0.8 x 5.0 = 4.0 ms", "Ways out"):
        assert words in result["error"]

    code, result = lab.tactus("eval", "--bundle", bundle, "--max-steps", 6)
    assert (code, result["results"][0]["ticks"]) == (0, 6)


def test_verify_names_the_first_step_and_tensor_that_differ(lab):
    code, result = lab.tactus(
        "verify", toy_bundle.write(lab.folder / "toy", wrong_at_step=5)
    )

    assert code == 1
    assert "step 5: feature.cached differs" in result["error"]


def test_tick_that_faults_is_in_the_recording(lab):
    bundle = toy_bundle.write(lab.folder / "toy", sound_for=10)
    _, result = lab.tactus("eval", "--bundle", bundle, "--record", "out")

    plans = episode_files.read(result["results"][0]["recording"])["/plan"]
    assert plans[13].planned_at_tick == 12 and np.isnan(plans[13].actions).all()


def test_policy_at_a_high_rate_moves_the_arm(lab):
    options = {"rate_hz": 160.0, "max_steps": 200, "turn": ("joint1", 0.001)}
    bundle = toy_bundle.write(lab.folder / "toy", **options)
    _, result = lab.tactus("eval", "--bundle", bundle, "--record", "out")

    setpoints = episode_files.read(result["results"][0]["recording"])[
        "/joint_setpoints"
    ]
    assert setpoints[199].position[0] == pytest.approx(0.199, abs=1e-3)


def test_gripper_target_beyond_its_range_is_reported_as_limited(lab):
    bundle = toy_bundle.write(lab.folder / "toy", turn=("gripper", 0.05))
    _, result = lab.tactus("eval", "--bundle", bundle)

    assert result["results"][0]["limited_ticks"] > 20
