"""Sessions that `tactus export` wrote, as LeRobot and our training read them."""

import subprocess
from pathlib import Path

import lerobot_peer as peer
import numpy as np
import pytest

from tactus_policy.data.episodes import Unusable
from tactus_policy.data.recordings import read_episode

SIDE = "observation.images.side"


def test_lerobot_loads_the_episodes_that_did_not_fail(tactus, binary, tmp_path):
    session, dataset, files = tmp_path / "day", tmp_path / "données", []
    for ticks, instruction in ((9, "öffne"), (5, "bad"), (20, "cut"), (12, 'say "b"')):
        options = ["--max-steps", ticks, "--instruction", instruction, "--seed", ticks]
        (outcome,) = tactus("eval", "--record", session, *options)["results"]
        files.append(Path(outcome["recording"]))
        tactus("label", "success", files[-1])
    tactus("label", "failure", files[1])
    files[2].write_bytes(files[2].read_bytes()[: files[2].stat().st_size * 2 // 3])

    report = tactus("export", session, "--lerobot", dataset)
    assert (report["episodes"], report["frames"], len(report["left_out"])) == (2, 21, 2)
    described = peer.call("describe_dataset", folder=dataset)
    assert (described["episodes"], described["fps"]) == (
        [[9, "öffne"], [12, 'say "b"']],
        15,
    )

    keys = ["observation.state", "action", "next.success", SIDE]
    peer.call("read_dataset", folder=dataset, keys=keys, out=tmp_path / "read.npz")
    read, ours = np.load(tmp_path / "read.npz"), [read_episode(f) for f in files[::3]]
    state = np.concatenate([episode.state for episode in ours])
    np.testing.assert_array_equal(read["observation.state"], state)
    np.testing.assert_array_equal(read["action"][10:], ours[1].actions)
    np.testing.assert_allclose(read["action"][9], state[9], atol=1e-3)
    assert np.flatnonzero(read["next.success"]).tolist() == [8, 20]

    frames = np.stack([views[0] for e in ours for views in e.frames()]) / 255
    errors = np.abs(read[SIDE].transpose(0, 2, 3, 1) - frames).mean((1, 2, 3))
    assert errors.max() < 2 / 255
    statistics = described["statistics"]
    np.testing.assert_allclose(
        statistics["action"]["std"], read["action"].std(0), atol=1e-6
    )
    np.testing.assert_allclose(
        np.ravel(statistics[SIDE]["mean"]), frames.mean((0, 1, 2))
    )

    peer.call("without_episodes", folder=dataset, episodes=[0], out=tmp_path / "rest")
    rest = peer.call("describe_dataset", folder=tmp_path / "rest")["statistics"]
    np.testing.assert_allclose(
        rest["action"]["std"], read["action"][9:].std(0), atol=1e-6
    )
    np.testing.assert_allclose(rest["observation.state"]["max"], state[9:].max(0))
    np.testing.assert_allclose(
        rest[SIDE]["mean"], frames[9:].mean((0, 1, 2))[:, None, None]
    )

    again = [binary, "export", session, "--lerobot", dataset]
    assert (
        b"there already"
        in subprocess.run(again, capture_output=True, check=False).stderr
    )
    assert (
        tactus("export", session, "--lerobot", tmp_path / "all", "--all")["episodes"]
        == 3
    )


def test_training_imitates_no_episode_that_is_labelled_a_failure(tactus, tmp_path):
    (outcome,) = tactus("demonstrate", "--record", tmp_path)["results"]
    recording = Path(outcome["recording"])
    tactus("label", "failure", recording)
    with pytest.raises(Unusable, match="failed"):
        read_episode(recording, to_imitate=True)

    tactus("label", "success", recording)
    assert len(read_episode(recording, to_imitate=True).state) == outcome["ticks"]
