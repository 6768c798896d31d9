"""The options that put LeRobot's joints and cameras on a rig."""

import math

import pytest
import torch

from tactus_policy.data.layout import Column, Layout, check_distinct
from tactus_policy.errors import InputError
from tactus_policy.interface import Camera

NAMED = Column(3, ("pan", "lift", "gripper"))
SIZES = {"observation.images.top": (640, 480), "observation.image": (96, 96)}


def test_each_end_of_a_range_lands_on_the_rigs():
    units = "pan=-100..100:-90..45deg,lift=mm,gripper=0..1:80..0mm"
    state, _ = Layout(units=units).conversions(NAMED, NAMED)
    values = torch.tensor([[-100.0, 5, 0], [100, 7, 1]], dtype=torch.float64)

    on_rig = [[-math.pi / 2, 0.005, 0.08], [math.pi / 4, 0.007, 0]]
    assert state.joints.units == ("rad", "m", "m")
    torch.testing.assert_close(state.to_rig(values), values.new_tensor(on_rig))
    torch.testing.assert_close(state.from_rig(state.to_rig(values)), values)


def test_step_of_zero_stays_zero_wherever_its_range_begins():
    layout = Layout(units="0..1:2..4rad", kind="delta", absolute=["gripper"])
    state, action = layout.conversions(NAMED, NAMED)

    assert state.to_rig(torch.zeros(3)).tolist() == [2, 2, 2]
    assert action.to_rig(torch.zeros(3)).tolist() == [0, 0, 2]


def test_actions_in_another_order_follow_their_joints():
    layout = Layout(joints=["a", "b", "hand"], units="deg,hand=m")
    _, action = layout.conversions(NAMED, Column(2, ("gripper", "pan")))

    assert (action.joints.names, action.joints.units) == (("hand", "a"), ("m", "rad"))


def test_actions_can_have_units_of_their_own():
    layout = Layout(units="rad,gripper=m", action_units="rad,gripper=-1..1:0.08..0m")
    state, action = layout.conversions(NAMED, NAMED)

    assert (state.gain[2], action.gain[2]) == (1, -0.04)


@pytest.mark.parametrize(
    ("options", "action", "cause"),
    [
        ({"units": None}, NAMED, "the unit of pan, lift, gripper"),
        ({"units": "pan=rad"}, NAMED, "the unit of lift, gripper"),
        ({"units": "rad,deg"}, NAMED, "two units"),
        ({"units": "rad,grip=m"}, NAMED, "grip, which is no joint"),
        ({"units": "degrees"}, NAMED, "no unit"),
        ({"units": "1..1:0..1m"}, NAMED, "no unit"),
        ({"joints": ["a", "b"]}, NAMED, "--joints 3 different names"),
        ({"joints": ["a", "b", "b"]}, NAMED, "--joints 3 different names"),
        ({"joints": ["a", "b", "c"]}, Column(3, ("x", "y", "z")), "--action-joints"),
        ({}, Column(2), "--action-joints 2"),
        ({"kind": "delta", "absolute": ["hand"]}, NAMED, "no joint hand"),
    ],
)
def test_joints_are_not_guessed(options, action, cause):
    with pytest.raises(InputError, match=cause):
        Layout(**{"units": "rad"} | options).conversions(NAMED, action)


def test_camera_is_cropped_from_the_rigs_size_to_the_datasets():
    layout = Layout(camera=["top=side:1280x720:160,0,960,720", "observation.image"])

    assert list(layout.cameras(SIZES, sized=False).values()) == [
        Camera("side", (1280, 720), (160, 0, 960, 720), (640, 480)),
        Camera("image", (96, 96), (0, 0, 96, 96), (96, 96)),
    ]


@pytest.mark.parametrize(
    ("camera", "cause"),
    [
        (["top=side"], "is not KEY=NAME:WxH"),
        (["top:0x480"], "is not KEY=NAME:WxH"),
        (["front:640x480"], "The cameras are top, image"),
        (["top:640x480", "top=b:640x480"], "given twice"),
        (["top:1280x720"], "another shape"),
        (["top:640x480:1,0,640,480"], "outside the picture"),
        (["top=a:640x480", "image=a:96x96"], "its own name"),
    ],
)
def test_cameras_are_not_guessed(camera, cause):
    with pytest.raises(InputError, match=cause):
        check_distinct(Layout(camera=camera).cameras(SIZES, sized=True))
