"""`load` swaps bundles while the robot is idle, and a bad one changes nothing."""

import json
import os

import episode_files
import toy_bundle
from toy_bundle import HOME


def load(lab, bundle):
    return lab.ask("load", json.dumps({"bundle": str(bundle)}))


def test_each_episode_runs_and_records_the_bundle_that_was_loaded_last(lab):
    first = toy_bundle.write(lab.folder / "first", max_steps=8)
    other = {"max_steps": 9, "rate_hz": 10.0, "camera": "wrist"}
    toy_bundle.write(lab.folder / "second one", **other)
    lab.run(first, policy="delay_ticks = 2")
    before = lab.carry_out("start")

    code, status = lab.tactus("load", "second one", "--connect", lab.endpoint)
    assert (code, status["rate_hz"], status["loading"]) == (0, 10, None)
    assert status["bundle_hash"] != before["bundle_hash"]
    after = lab.carry_out("start")

    lab.put("load", '{"demo": "memoact-recall"}')
    lab.wait_for(lambda status: status["policy"] == "memoact-recall")
    assert lab.ask("start")["accepted"]
    lab.wait_for(lambda status: status["tick"] >= 5)
    demo = lab.carry_out("stop")
    lab.close()

    assert [status["last_episode"]["ticks"] for status in (before, after)] == [8, 9]
    assert "/camera/wrist" in episode_files.read(after["last_episode"]["recording"])
    for status in (before, after, demo):
        recording = status["last_episode"]["recording"]
        assert (
            episode_files.header(recording)["policy"]["hash"] == status["bundle_hash"]
        )
        assert lab.tactus("replay", recording)[0] == 0


def test_bad_bundle_is_refused_by_its_cause_and_the_old_one_still_runs(lab):
    old = toy_bundle.write(lab.folder / "old", max_steps=20)
    lab.run(old)
    known = lab.status()["bundle_hash"]

    def write(name, **options):
        return toy_bundle.write(lab.folder / name, **options)

    cut = write("cut")
    (cut / "denoise.onnx").write_bytes((cut / "denoise.onnx").read_bytes()[:-9])
    huge = write("huge")
    os.truncate(huge / "denoise.onnx", 10**13)
    for bundle, cause in [
        (huge, "of memory is available"),
        (lab.folder / "absent", "No such file"),
        ("old", "absolute path"),
        (cut, "altered or cut short"),
        (write("wrong", wrong_at_step=5), "step 5: feature.cached differs"),
        (write("arm", pose=HOME | {"joint8": 0.0}), "`joint8`"),
        (write("eye", camera="top"), "camera `top`"),
        (write("slow", matrix_side=1000, rate_hz=30.0), "cannot hold"),
    ]:
        answer = load(lab, bundle)
        assert not answer["accepted"] and cause in answer["reason"]
        assert answer["status"]["bundle_hash"] == known

    assert lab.ask("start")["accepted"]
    assert "send `stop` first" in load(lab, old)["reason"]
    outcome = lab.wait_for(lambda status: status["last_episode"])["last_episode"]
    assert outcome["reason"] == "reached max_steps, 20"


def test_nothing_moves_during_a_load_and_stop_is_still_answered(lab):
    lab.run(toy_bundle.write(lab.folder / "old"))
    slow = toy_bundle.write(lab.folder / "slow", matrix_side=1500)
    lab.put("load", json.dumps({"bundle": str(slow)}))
    lab.wait_for(lambda status: status["loading"])

    for command, payload in [("start", ""), ("home", ""), ("load", '{"demo": "x"}')]:
        assert "still loading" in lab.ask(command, payload)["reason"]
    answer = lab.ask("stop")
    assert answer["accepted"] and answer["status"]["loading"] == str(slow)
