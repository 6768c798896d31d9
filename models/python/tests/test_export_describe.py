"""An interface and an example, from a recording and from arrays."""

import numpy as np
import pytest
import small_policies as small

from tactus_policy.errors import InputError
from tactus_policy.export import from_arrays, from_recording
from tactus_policy.interface import Camera


def test_recording_gives_its_rig_without_normalisation(recordings):
    interface, example = from_recording(recordings)

    assert interface.state == interface.action
    assert interface.state.units == ("rad",) * 7 + ("m",)
    assert interface.state.normalise(example.state).equal(example.state)
    assert [camera.size for camera in interface.cameras] == [(32, 24)] * 2
    assert example.images["wrist"].shape == (len(example.state), 24, 32, 3)
    assert not np.array_equal(example.images["side"], example.images["wrist"])


def test_recording_that_was_cut_short_is_refused(recordings, tmp_path):
    content = min(recordings.glob("*.mcap")).read_bytes()
    (tmp_path / "cut.mcap").write_bytes(content[: len(content) // 2])

    with pytest.raises(InputError, match=r"cut\.mcap .*\(unfinished\)"):
        from_recording(tmp_path / "cut.mcap")


def test_frames_may_be_a_list_but_joints_need_their_units():
    frames = list(small.example().images["side"].numpy())
    given = {"rate_hz": 10, "images": {"side": frames}, "state": np.zeros((4, 1))}
    interface, example = from_arrays(joints={"elbow": "rad"}, **given)

    assert interface.cameras[0].source == (32, 24)
    assert np.array_equal(example.images["side"], frames)
    with pytest.raises(InputError, match="joints is list; give a dict"):
        from_arrays(joints=["elbow"], **given)


def test_arrays_become_an_interface_and_a_prepared_example(tactus, tmp_path):
    frames = small.example().images["side"].numpy()[..., ::-1]
    interface, example = from_arrays(
        rate_hz=10,
        joints=dict(zip(*small.JOINTS, strict=True)),
        images={"side": frames},
        state=np.full((4, 3), 2.0),
        crop=(4, 0, 24, 24),
        size=(6, 6),
    )
    # Such an action scale comes from joints that never moved in training.
    interface = interface.normalised(state=(1, np.array([4, 2, 1])), action=(1.9, 1e-8))
    small.write(
        tmp_path,
        interface=interface,
        example=example,
        condition=lambda image_side: {"mean": image_side.float().mean() / 255},
        denoise=lambda state, mean: (state + mean).expand(1, 4, 3),
    )
    reference = small.reference(tmp_path)

    assert interface.cameras == (Camera("side", (32, 24), (4, 0, 24, 24), (6, 6)),)
    assert (interface.state.offset, interface.state.scale) == ((1, 1, 1), (4, 2, 1))
    assert np.array_equal(reference["source.side"], frames[0])
    assert reference["image.side"].shape == (4, 6, 6, 3)
    assert tactus("verify", tmp_path)["plans"] == 4
