"""The three policy functions of RoboTwin 2.0 and RMBench, answered by `tactus serve`.

It needs `msgpack` and `websockets` 15 or newer, and nothing else of Tactus.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import msgpack
import numpy as np
from websockets.sync.client import connect


class Policy:
    """A client for any simulator: `reset`, then `step` with each observation."""

    def __init__(self, url: str) -> None:
        # A step of a large policy may keep the server from answering a ping.
        dial = connect(url, compression=None, proxy=None, ping_interval=None)
        self.socket = ExitStack().enter_context(dial)
        self.bundle: dict[str, Any] = self._ask("hello", {})["bundle"]

    def reset(self, seed: int | None = None, instruction: str | None = None) -> None:
        self._send("episode_start", {"seed": seed, "instruction": instruction})

    def step(self, k: int, images: Mapping[str, np.ndarray], state: Any) -> np.ndarray:
        """The action for step `k`, from 0. Images are uint8 [height, width, 3]."""
        packed = {
            name: {"data": i.tobytes(), "dtype": i.dtype.str, "shape": i.shape}
            for name, i in images.items()
        }
        values = np.asarray(state, float).tolist()
        answer = self._ask(
            "observation", {"step": k, "images": packed, "state": values}
        )
        return np.frombuffer(answer["actions"]["data"], "<f8").copy()

    def end(self, success: bool | None = None) -> None:
        self._send("episode_end", {"metrics": {"success": success}})

    def _send(self, kind: str, payload: dict[str, Any]) -> None:
        message = {"type": kind, "payload": payload}
        self.socket.send(msgpack.packb(message, default=lambda scalar: scalar.item()))

    def _ask(self, kind: str, payload: dict[str, Any]) -> Any:
        self._send(kind, payload)
        answer = msgpack.unpackb(self.socket.recv())
        if answer["type"] == "error":
            raise RuntimeError(f"tactus serve: {answer['payload']['error']}")
        return answer["payload"]


class Model:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.steps = 0


def get_model(usr_args: Mapping[str, Any]) -> Model:
    policy = Policy(usr_args.get("tactus_url", "ws://127.0.0.1:8000"))
    joints = usr_args.get("left_arm_dim", 6) + usr_args.get("right_arm_dim", 6) + 2
    actions, kind = policy.bundle["actions"], policy.bundle["action_kind"]
    if len(actions) != joints:
        raise ValueError(
            f"the robot takes {joints} joint values, and the bundle gives {len(actions)}."
        )
    if kind != "absolute":
        raise ValueError(
            f"the robot takes joint positions, and the bundle's actions are of the kind "
            f"{kind}. Serve it with --positions."
        )
    return Model(policy)


def eval(env: Any, model: Model, observation: Mapping[str, Any]) -> None:
    """One action a call, so that the memory sees every frame."""
    policy, cameras = model.policy, observation["observation"]
    if model.steps == 0:
        policy.reset(instruction=env.get_instruction())

    images = {name: view["rgb"] for name, view in cameras.items() if "rgb" in view}
    action = policy.step(model.steps, images, observation["joint_action"]["vector"])
    model.steps += 1
    env.take_action(action, action_type="qpos")
    if env.eval_success or env.take_action_cnt >= env.step_lim:
        policy.end(bool(env.eval_success))


def reset_model(model: Model) -> None:
    model.steps = 0
