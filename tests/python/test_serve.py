"""`tactus serve`, with vla-eval's own client and runner, and with the RoboTwin adapter."""

import asyncio
import os
import random

import episode_files
import msgpack
import numpy as np
import pytest
import toy_bundle
from serving import robotwin, serving
from vla_eval.benchmarks.base import StepBenchmark, StepResult
from vla_eval.connection import Connection
from vla_eval.protocol import numpy_codec
from vla_eval.runners.sync_runner import SyncEpisodeRunner
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

HOME = list(toy_bundle.HOME.values())
GREY = {"side": np.full((192, 256, 3), 90, np.uint8)}


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def counting(lab, **options):
    """The first value of step k's action is k + 1, if memory has seen k + 1 frames."""
    return toy_bundle.write(lab.folder / "toy", turn=("joint1", 1.0), **options)


def count(policy, k, state=HOME):
    return round(policy.step(k, GREY, state)[0], 3)


class Ramp(StepBenchmark):
    """Shows a brighter picture on each step, and succeeds on the tenth."""

    def get_tasks(self):
        return [{"name": "turn left", "episode_idx": 7}]

    def reset(self, task):
        self.actions = []
        return 0

    def step(self, action):
        self.actions.append(action["actions"])
        done = len(self.actions) == 10
        return StepResult(obs=len(self.actions), reward=0.0, done=done, info={})

    def make_obs(self, step, task):
        return {
            "images": {"agentview": np.full((192, 256, 3), 20 * step, np.uint8)},
            "states": np.float32(HOME),
            "controller_states": np.zeros(8),
            "task_description": task["name"],
        }

    def get_step_result(self, result):
        return {"success": np.bool_(result.done)}


@pytest.mark.parametrize("image_format", ["png", "jpeg", "raw"])
def test_vla_evals_runner_reaches_memory_with_every_frame_and_its_episodes_replay(
    lab, monkeypatch, image_format
):
    monkeypatch.setattr(numpy_codec, "_image_format", image_format)
    benchmark = Ramp()

    async def evaluate(url):
        async with Connection(url, max_retries=1) as connection:
            assert connection.server_info["observation_params"]["send_state"]
            for max_steps in (3, 20):
                await SyncEpisodeRunner().run_episode(
                    benchmark, benchmark.get_tasks()[0], connection, max_steps=max_steps
                )

    options = ["--camera", "side=agentview", "--seed", 100]
    with serving(lab, counting(lab, language=True), *options) as server:
        asyncio.run(evaluate(server.url))
        results = server.results()

    assert [action[0] for action in benchmark.actions] == pytest.approx(range(1, 11))
    assert [(r["ticks"], r["success"], r["seed"]) for r in results] == [
        (3, False, 107),
        (10, True, 107),
    ]
    topics = episode_files.read(results[1]["recording"])
    seen = [image.data[0] for image in topics["/camera/side"].values()]
    assert seen == pytest.approx(range(0, 200, 20), abs=image_format == "jpeg")
    for outcome in results:
        lab.assert_replays(outcome)


def test_repeated_step_never_advances_memory_and_a_skipped_one_is_an_error(lab):
    dice = random.Random(7)
    with serving(lab, counting(lab, max_steps=25)) as server:
        policy, due = robotwin.Policy(server.url), 0
        with pytest.raises(RuntimeError, match="no episode is open"):
            policy.step(0, GREY, HOME)

        policy.reset(seed=3)
        while due < 25:
            k = max(0, due + dice.choice([-5, -1, -1, 0, 0, 1, 2**40]))
            if k > due:
                with pytest.raises(RuntimeError, match=f"step {due} is due"):
                    policy.step(k, GREY, HOME)
            else:
                assert count(policy, k) == k + 1
            due += k == due
        with pytest.raises(RuntimeError, match="reached max_steps, 25"):
            policy.step(25, GREY, HOME)
        (outcome,) = server.results()

    assert outcome["ticks"] == 25
    lab.assert_replays(outcome)


def test_frame_that_vla_eval_lost_to_an_error_is_not_passed_over(lab):
    async def evaluate(url):
        async with Connection(url, max_retries=1) as connection:
            await connection.start_episode({})
            with pytest.raises(RuntimeError, match="no `state`"):
                await connection.act({"images": GREY})
            with pytest.raises(RuntimeError, match="step 1 came, and step 0 is due"):
                await connection.act({"images": GREY, "state": HOME})

    with serving(lab, counting(lab)) as server:
        asyncio.run(evaluate(server.url))


@pytest.mark.parametrize(
    ("kind", "options", "served_kind", "firsts"),
    [
        ("delta", [], "delta", [1, 2, 3, 4, 5]),
        ("delta", ["--positions"], "absolute", [101, 103, 106, 110, 105]),
        ("relative", [], "absolute", [101, 102, 103, 104, 105]),
    ],
)
def test_actions_pass_through_unless_they_are_to_be_positions(
    lab, kind, options, served_kind, firsts
):
    pose = dict.fromkeys(toy_bundle.HOME, 0.0)
    bundle = counting(lab, pose=pose, action={"kind": kind})
    with serving(lab, bundle, *options) as server:
        policy = robotwin.Policy(server.url)
        policy.reset()
        assert policy.bundle["action_kind"] == served_kind
        assert [count(policy, k, [100] * 8) for k in range(5)] == firsts
        lab.assert_replays(server.results()[0])


def test_served_policy_gives_the_very_actions_of_eval(lab):
    bundle = toy_bundle.write(
        lab.folder / "toy", turn=("joint1", 0.004), noise=0.002, timing={"execute": 16}
    )
    (episode,) = lab.tactus(
        "eval", "--bundle", bundle, "--delay", 0, "--seed", 5, "--record", "eval"
    )[1]["results"]
    lab.assert_replays(episode)
    actions = episode_files.read(episode["recording"])["/action"]
    assert list(actions) == list(range(30))

    with serving(lab, bundle) as server:
        policy = robotwin.Policy(server.url)
        for seed in (6, 5):
            policy.reset(seed)
            for k, action in actions.items():
                same = policy.step(k, GREY, HOME).tolist() == list(action.position)
                assert same == (seed == 5)


def test_bad_observation_names_its_cause_and_can_be_sent_again(lab):
    with serving(lab, counting(lab, language=True)) as server:
        policy = robotwin.Policy(server.url)
        for instruction, cause in [(None, "needs an instruction"), ("up", '"up"')]:
            policy.reset(instruction=instruction)
            with pytest.raises(RuntimeError, match=cause):
                policy.step(0, GREY, HOME)

        policy.reset(instruction="turn left")
        for images, state, cause in [
            ({"top": GREY["side"]}, HOME, r'no image `side`, only \["top"\]'),
            ({"side": GREY["side"].T}, HOME, r"trained on \[192, 256, 3\]"),
            ({"side": GREY["side"] / 255}, HOME, "uint8"),
            (GREY, HOME[:7], "has 7 values, and the bundle reads 8"),
            (GREY, [np.nan] * 8, "finite"),
        ]:
            with pytest.raises(RuntimeError, match=cause):
                policy.step(0, images, state)
        with pytest.raises(RuntimeError, match="video_history"):
            policy._ask("observation", {"step": 0, "video_history": []})
        assert count(policy, np.int64(0)) == 1
        assert [(r["episode"], r["seed"]) for r in server.results()] == [(1, 0)]


def test_message_that_cannot_be_read_ends_only_its_own_connection(lab):
    nested = b"\x82\xa4type\xa5hello\xa1x" + b"\x91" * 100_000 + b"\xc0"
    with serving(lab, counting(lab)) as server:
        policy = robotwin.Policy(server.url)
        policy.reset()
        policy.step(0, GREY, HOME)

        for message in (b"", "{}", msgpack.packb({"type": "dance"}), nested):
            with connect(server.url) as socket:
                socket.send(message)
                assert (
                    "cannot read" in msgpack.unpackb(socket.recv())["payload"]["error"]
                )
        with pytest.raises(ConnectionClosed), connect(server.url) as socket:
            socket.send(bytes(33 << 20))
            socket.recv()
        with pytest.raises(InvalidStatus, match="403"):
            connect(server.url, origin="http://127.0.0.1:1")

        assert count(policy, 1) == 2


def test_each_client_has_a_memory_of_its_own_and_one_too_many_is_told(lab):
    with serving(lab, counting(lab), "--clients", 2) as server:
        first, second, third = (robotwin.Policy(server.url) for _ in range(3))
        for policy in (first, second, third):
            policy.reset()
        for k in range(9):
            assert [count(p, k) for p in (first, second)] == [k + 1] * 2
        with pytest.raises(RuntimeError, match="--clients"):
            third.step(0, GREY, HOME)

        first.socket.close()
        assert count(third, 0) == 1
        results = server.results()

    assert sorted(outcome["ticks"] for outcome in results) == [1, 9, 9]
    for outcome in results:
        lab.assert_replays(outcome)


def test_no_episode_starts_once_the_recordings_budget_is_used(lab):
    with serving(lab, counting(lab), "--budget-gb", 1e-6) as server:
        policy = robotwin.Policy(server.url)
        policy.reset()
        policy.step(0, GREY, HOME)
        policy.reset()
        with pytest.raises(RuntimeError, match=r"--budget-gb is 0\.000001"):
            policy.step(0, GREY, HOME)


CAMERAS = ("head_camera", "left_camera", "right_camera")
ALOHA = {f"joint{number}": 0.0 for number in range(1, 15)}


class RoboTwin:
    """What RoboTwin's environment shows to a policy, and its evaluation loop."""

    step_lim = 12

    def run(self, model, succeeds_after):
        self.actions, self.succeeds_after = [], succeeds_after
        self.take_action_cnt, self.eval_success = 0, False
        robotwin.reset_model(model)
        while self.take_action_cnt < self.step_lim and not self.eval_success:
            robotwin.eval(self, model, self.get_obs())
        return np.array(self.actions)

    def get_instruction(self):
        return np.str_("turn right")

    def get_obs(self):
        # It cuts its pictures out of RGBA ones.
        rgba = np.full((240, 320, 4), self.take_action_cnt, np.uint8)
        views = {
            name: {"rgb": rgba[..., :3] + 50 * place, "intrinsic_cv": np.eye(3)}
            for place, name in enumerate([*CAMERAS, "front_camera"])
        }
        return {"observation": views, "joint_action": {"vector": np.zeros(14)}}

    def take_action(self, action, action_type="qpos"):
        self.actions.append(action)
        self.take_action_cnt += 1
        self.eval_success = self.take_action_cnt == self.succeeds_after


def test_robotwins_loop_gets_14_joint_values_for_each_set_of_three_pictures(lab):
    bundle = counting(lab, pose=ALOHA, camera=CAMERAS, source=(320, 240), language=True)
    with serving(lab, bundle) as server:
        model = robotwin.get_model({"tactus_url": server.url})
        for succeeds_after, steps in [(None, 12), (5, 5)]:
            actions = RoboTwin().run(model, succeeds_after)
            assert actions.shape == (steps, 14)
            assert actions[:, 0].tolist() == pytest.approx(range(1, steps + 1))
        model.policy.socket.close()
        results = server.results()

    assert [outcome["success"] for outcome in results] == [False, True]
    topics = episode_files.read(results[1]["recording"])
    assert [topics[f"/camera/{name}"][4].data[0] for name in CAMERAS] == [4, 54, 104]
    lab.assert_replays(results[1])


@pytest.mark.parametrize(
    ("options", "cause"),
    [({}, "takes 14"), ({"pose": ALOHA, "action": {"kind": "delta"}}, "--positions")],
)
def test_robotwin_refuses_a_bundle_that_gives_no_14_positions(lab, options, cause):
    with (
        serving(lab, counting(lab, **options)) as server,
        pytest.raises(ValueError, match=cause),
    ):
        robotwin.get_model({"tactus_url": server.url})
