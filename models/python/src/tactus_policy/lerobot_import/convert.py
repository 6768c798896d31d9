"""Joins a checkpoint and what the user says of its robot into a bundle."""

import math
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tactus_policy.data.actions import absolute_joints
from tactus_policy.data.layout import (
    Column,
    Conversion,
    Layout,
    check_distinct,
    short_name,
    unchanged,
)
from tactus_policy.data.lerobot_info import ACTION, STATE, Info
from tactus_policy.errors import InputError
from tactus_policy.export import write_bundle
from tactus_policy.interface import Camera, Interface
from tactus_policy.lerobot_import import scaling
from tactus_policy.lerobot_import.networks import NETWORKS, Adapter
from tactus_policy.lerobot_import.parity import Parity
from tactus_policy.lerobot_import.trained import Trained

EPISODE_SECONDS = 60


@dataclass(frozen=True)
class Robot:
    """What a checkpoint does not say."""

    rate_hz: float
    cameras: dict[str, Camera]  # by the policy's key, in its order
    state: Conversion
    action: Conversion
    absolute: tuple[str, ...]

    @classmethod
    def describe(cls, trained: Trained, options: Namespace) -> Self:
        state = Column(trained.config.robot_state_feature.shape[0])
        action = Column(trained.config.action_feature.shape[0])
        info = Info.read(options.dataset) if options.dataset else None
        if info:
            _check_same_shapes(trained, info, options.dataset)
            state, action = info.state, info.action

        rate_hz = _rate(options.rate, info)
        layout = Layout.from_options(options, options.actions, options.absolute)
        cameras = _cameras(trained, layout, known=info is not None)
        measured, driven = layout.conversions(state, action)
        return cls(rate_hz, cameras, measured, driven, _absolute(driven, options))


def convert(checkpoint: Path, options: Namespace) -> dict[str, Any]:
    trained = Trained.load(checkpoint, dict(options.settings))
    robot = Robot.describe(trained, options)

    state_scaling = trained.input_scaling(STATE)
    state, to_state = scaling.split_state(state_scaling, robot.state)
    action, signs = scaling.split_action(trained.action_scaling(), robot.action)
    pixels = [scaling.from_pixels(trained.input_scaling(key)) for key in robot.cameras]
    adapter = Adapter(to_state, pixels, signs)
    network = NETWORKS[trained.config.type](trained.policy, adapter)

    interface = Interface(
        rate_hz=robot.rate_hz,
        max_steps=options.max_steps or math.ceil(EPISODE_SECONDS * robot.rate_hz),
        cameras=tuple(robot.cameras.values()),
        state=state,
        action=action,
        action_kind=options.actions,
        absolute=robot.absolute,
    )
    parity = Parity(
        trained, robot.cameras, robot.state, robot.action, network["execute"]
    )
    name = options.name or options.out.resolve().name
    report = write_bundle(
        options.out,
        interface=interface,
        example=parity.example(),
        steps=parity.plans[-1] + 1,
        plans=parity.plans,
        check=parity.check,
        measures_time=False,
        name=name,
        **network,
    )

    constant = zip(state.names, state_scaling.is_constant.tolist(), strict=True)
    return {
        "bundle": str(options.out),
        "name": name,
        "checkpoint": str(checkpoint),
        "policy": trained.config.type,
        "rate_hz": robot.rate_hz,
        "horizon": network["horizon"],
        "execute": network["execute"],
        "ignored_joints": [joint for joint, ignored in constant if ignored],
        "lerobot_error": parity.error,
        "onnx_error": report.action_error,
        "bytes": report.bytes,
    }


def _check_same_shapes(trained: Trained, info: Info, dataset: Path) -> None:
    config = trained.config
    state = info.state.width if trained.dataset_key(STATE) == STATE else None
    shapes = {
        STATE: (state, config.robot_state_feature.shape[0]),
        ACTION: (info.action.width, config.action_feature.shape[0]),
        **{
            key: (info.cameras.get(trained.dataset_key(key)), size)
            for key, size in trained.sizes.items()
        },
    }
    for key, (found, wanted) in shapes.items():
        if found != wanted:
            raise InputError(
                f"the policy's {key} has the size {wanted}, but {dataset} has "
                f"{found or 'none'}. Give --dataset the one that it was trained on."
            )


def _rate(given: float | None, info: Info | None) -> float:
    if info and given not in (None, info.rate_hz):
        raise InputError(
            f"--rate is {given:g}, but the dataset has {info.rate_hz:g} frames a "
            "second, so the arm would move at another speed. Leave --rate out."
        )
    if info:
        return info.rate_hz
    if given is None:
        raise InputError(
            "a checkpoint does not say its rate. Give --dataset, the folder of the "
            "dataset that it was trained on, or --rate, that dataset's frames a second."
        )
    return given


def _cameras(trained: Trained, layout: Layout, known: bool) -> dict[str, Camera]:
    """Users name a camera as the dataset does, which may not be as the policy does."""
    sizes = {trained.dataset_key(key): size for key, size in trained.sizes.items()}
    given = layout.cameras(sizes, sized=not known)
    if not known and (missing := [key for key in sizes if key not in given]):
        wanted = " ".join(f"--camera {short_name(key)}=NAME:WxH" for key in missing)
        raise InputError(
            "a checkpoint does not say which of the rig's cameras it reads. "
            f"Give --dataset, or {wanted}, with the name and size on the rig."
        )

    cameras = {
        key: given.get(old) or unchanged(old, size)
        for key, (old, size) in zip(trained.sizes, sizes.items(), strict=True)
    }
    check_distinct(cameras)
    return cameras


def _absolute(action: Conversion, options: Namespace) -> tuple[str, ...]:
    if options.actions == "absolute":
        return ()
    if options.absolute is None:
        raise InputError(
            f"with --actions {options.actions}, a gripper's are often positions all "
            "the same. Give --absolute those joints, or none."
        )
    return absolute_joints(action.joints, options.absolute)
