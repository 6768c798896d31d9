"""The console in headless Chromium, against the real daemon."""

import base64
import http.client
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import episode_files
import numpy as np
import pytest
import toy_bundle
from browsing import chromium, console
from conftest import until
from hosts import AS_ROOT
from PIL import Image
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

AWKWARD = "<img src=x onerror=document.title='owned'> é"
PLAN = """
stages = ["near", "<b>far</b>"]
time_limit_s = 0.4
rounds = 1
policy = [{ name = "a", bundle = "toy" }, { name = "b", bundle = "other" }]
start = [{ name = "left", setup = "block <i>left</i>" }]
"""

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens pages. None may have an error, or ask anything of another origin."""
    context, problems = browser.new_context(viewport={"width": 1280, "height": 720}), []
    context.set_default_timeout(60_000)

    def visit(address):
        page, own = context.new_page(), ("data:", address.split("?")[0])
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on(
            "request",
            lambda asked: asked.url.startswith(own) or problems.append(asked.url),
        )
        page.goto(address)
        return page

    yield visit
    context.close()
    assert problems == []


def still(lab, **options):
    return toy_bundle.write(lab.folder / "toy", max_steps=4500, **options)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def shows(page, state):
    expect(page.locator("#state")).to_have_text(state)


def pixels(locator):
    script = """(source) => {
        const [width, height] = [source.naturalWidth ?? source.width, source.naturalHeight ?? source.height];
        const canvas = Object.assign(document.createElement("canvas"), { width, height });
        canvas.getContext("2d").drawImage(source, 0, 0);
        return canvas.toDataURL();
    }"""
    png = base64.b64decode(locator.evaluate(script).split(",")[1])
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))


def test_start_watch_stop_label_and_scrub(lab, visit):
    lab.run()
    page = visit(console(lab)[1])
    shows(page, "idle")
    expect(page.locator("#cameras figcaption")).to_have_text(
        [
            re.compile(f"{name}, .*{size}")
            for name in ("side", "wrist")
            for size in ("256x192", "64x48")
        ]
    )
    press(page, "Keep as reference")
    press(page, "Start")
    shows(page, "running")
    expect(page.locator(".cache")).to_contain_text(re.compile(r"Cache: [2-9]\d of 450"))
    expect(page.locator("#facts")).to_contain_text("move the block to the tray")
    assert page.locator(".names div").count() == 10
    assert len(np.unique(pixels(page.locator(".heat canvas")))) > 10
    assert page.locator("#live .joints canvas").count() == 8

    expect(page.locator("#instruction")).to_be_hidden()

    page.keyboard.press("Space")
    shows(page, "idle")
    outcome = lab.status()["last_episode"]
    assert outcome["reason"] == "stopped by the operator"
    page.get_by_label("Note").press_sequentially(AWKWARD)
    page.get_by_role("radio", name="picked", exact=True).check()
    stops = lab.status()["stops"]
    page.keyboard.press("Escape")
    lab.wait_for(lambda status: status["stops"] > stops)
    expect(page.locator("#notice")).to_have_text("The arms are at rest.")
    press(page, "Failure")
    expect(page.locator("#notice")).to_have_text("Saved for episode-000001: failure.")
    (episode,) = lab.tactus("report", "sessions")[1]["episodes"]
    assert (episode["note"], episode["stage"]) == (AWKWARD, "picked")
    assert lab.status()["episode"] == 1

    page.reload()
    expect(page.locator("#cameras img.reference:visible")).to_have_count(4)
    expect(page.locator("#cameras .badge:visible")).to_have_count(4)
    page.get_by_role("link", name="Recordings").click()
    expect(page.locator("#sessions td").last).to_have_text(AWKWARD)
    page.get_by_role("link", name="episode-000001").click()
    recorded = episode_files.read(outcome["recording"])
    for tick in (17, 0, outcome["ticks"] - 1):
        page.get_by_label("Tick", exact=True).fill(str(tick))
        expect(page.locator(".frames figcaption")).to_have_text(
            [f"side, tick {tick}", f"wrist, tick {tick}"]
        )
        assert (
            pixels(page.get_by_alt_text("wrist")).tobytes()
            == recorded["/camera/wrist"][tick].data
        )
        joint = recorded["/joint_states"][tick].position[1]
        expect(page.locator("#episodes .joints figcaption").nth(1)).to_contain_text(
            f"{joint:.3f}"
        )
    expect(page.locator("#episodes .events")).to_contain_text("stopped by the operator")
    assert "owned" not in page.title()


def test_model_view_is_the_recorded_input_bit_for_bit(lab, visit):
    lab.run(still(lab), options=["--dry-run"])
    page = visit(console(lab)[1])
    press(page, "Start")
    expect(page.locator("#facts")).to_contain_text(re.compile(r"tick \d\d"))
    shown = pixels(page.locator('[data-key="input/side"] canvas'))
    session = json.loads(ask(page.url, "/sessions")[1])["sessions"][0]["name"]
    report = json.loads(ask(page.url, "/session", path=session)[1])["report"]
    assert report["episodes"] == []
    assert "still being recorded" in report["remarks"][0]
    assert page.locator('[data-key="input/wrist"]').count() == 0
    page.locator("#stop").click()
    shows(page, "idle")

    recording = lab.status()["last_episode"]["recording"]
    lab.close()
    inputs = episode_files.read(recording)["/camera/side"].values()
    assert shown.tobytes() in {bytes(image.data) for image in inputs}


def test_closed_tab_stops_its_own_episode_and_no_other(lab, visit):
    lab.run(still(lab))
    process, address = console(lab)
    ends = lambda number: lab.wait_for(
        lambda s: (s["episode"], s["state"]) == (number, "idle")
    )

    starter, watcher = visit(address), visit(address)
    press(starter, "Start")
    shows(watcher, "running")
    watcher.close()
    tick = lab.status()["tick"]
    lab.wait_for(lambda status: status["tick"] > tick + 30)
    watcher = visit(address)
    starter.close()
    assert "no heartbeat" in ends(1)["reason"]

    press(watcher, "Start")
    shows(watcher, "running")
    watcher.evaluate(
        "setTimeout(() => { for (const end = Date.now() + 2500; Date.now() < end; ); })"
    )
    assert "no heartbeat" in ends(2)["reason"]

    press(watcher, "Start")
    shows(watcher, "running")
    process.kill()
    assert "no heartbeat" in ends(3)["reason"]
    expect(watcher.locator("#lost")).to_contain_text("No connection to the console")
    watcher.keyboard.press("Escape")
    expect(watcher.locator("#notice")).to_contain_text("use the emergency stop")


def test_motion_that_is_overtaken_or_held_up_never_begins(lab, visit):
    lab.run(still(lab))
    page = visit(console(lab)[1])
    page.evaluate(
        """() => {
            const send = WebSocket.prototype.send;
            WebSocket.prototype.send = function (text) {
                if (/"start"|"home"/.test(text)) window.release = () => send.call(this, text);
                else send.call(this, text);
            };
        }"""
    )

    for name in ("Start", "Home"):
        press(page, name)
        page.wait_for_timeout(2100)
        page.evaluate("release()")
        expect(page.locator("#notice")).to_contain_text("held up on its way")

        press(page, name)
        page.keyboard.press("Escape")
        expect(page.locator("#notice")).to_have_text("The arms are at rest.")
        page.evaluate("release()")
        expect(page.locator("#notice")).to_contain_text("a stop came first")

    status = lab.status()
    assert (status["episode"], status["state"], status["reason"]) == (0, "idle", None)
    seen = {"boot": "another", "stops": status["stops"], "at_ns": status["at_ns"]}
    assert "restarted" in lab.ask("start", json.dumps({"seen": seen}))["reason"]


def test_lost_daemon_never_looks_live_and_a_fault_is_recovered(lab, visit):
    lab.run(still(lab), extra="[sim.inject]\ncamera_stall = { at_tick = 8, ms = 2500 }")
    page = visit(console(lab)[1])
    press(page, "Start")
    shows(page, "fault")
    expect(page.locator("#reason")).to_contain_text(
        "cameras.side sends no fresh frames"
    )
    expect(page.locator('[data-key="camera/side"] .stale')).to_be_visible()
    expect(page.locator("#start")).to_be_disabled()
    expect(page.locator('[data-key="camera/side"] .stale')).to_be_hidden()
    press(page, "Recover")
    shows(page, "idle")
    press(page, "Home")
    expect(page.locator("#reason")).to_have_text("at home")

    lab.daemon.send_signal(signal.SIGSTOP)
    shows(page, "unknown")
    expect(page.locator("#lost")).to_contain_text("NOT LIVE. No word from the daemon")
    expect(page.locator("#live")).to_have_css("opacity", "0.3")
    assert page.locator("#control").evaluate("(card) => card.inert")
    lab.daemon.kill()
    lab.daemon.wait()
    lab.launch()
    shows(page, "idle")
    expect(page.locator("#lost")).to_be_hidden()
    assert (page.locator("#live .joints canvas").count(), lab.status()["episode"]) == (
        0,
        0,
    )


def test_plan_is_followed_with_its_tally(lab, visit):
    lab.run(still(lab))
    toy_bundle.write(lab.folder / "other", max_steps=99)
    (lab.folder / "day.toml").write_text(PLAN)
    page = visit(console(lab, "--plan", "day.toml")[1])

    for number, (policy, verdict) in enumerate((("a", "Success"), ("b", "Failure")), 1):
        press(page, f"Load {policy}")
        expect(page.locator("#plan")).to_contain_text(
            "Set the scene: block <i>left</i>"
        )
        press(page, f"Start trial {number}")
        expect(page.locator("#labelling h2")).to_have_text(f"Label trial {number}")
        page.get_by_role("radio", name="<b>far</b>").check()
        press(page, verdict)
    expect(page.locator("#plan")).to_contain_text("All trials are done")
    lab.carry_out("start", '{"time_limit_s": 0.2}')
    expect(page.locator("#facts")).to_contain_text("3, tick")
    expect(page.locator("#labelling h2")).to_have_text("Label trial 2 (failure)")
    expect(page.locator("#tally dd")).to_have_text(
        ["1 of 1 succeeded", "0 of 1 succeeded"]
    )
    report = lab.tactus("report", "sessions/day")[1]
    assert [(e["policy"], e["result"], e["ticks"]) for e in report["episodes"]] == [
        ("a", "success", 6),
        ("b", "failure", 6),
    ]


def test_recordings_need_no_daemon_for_a_comparison_a_bank_and_explain(lab, visit):
    first, _ = lab.record("shelf/día 1", "--policy", "memoact", "--episodes", 2)
    page = visit(console(lab, "--recordings", "shelf")[1] + "#sessions")
    expect(page.locator("#sessions")).to_contain_text("2 of 2 succeeded")
    with page.expect_popup() as opened:
        page.get_by_role("link", name="Full report").click()
    expect(opened.value.locator("svg")).to_have_count(5)

    for box in page.get_by_role("checkbox").all():
        box.check()
    press(page, "Compare the two")
    expect(page.locator(".columns .card")).to_have_count(2)
    page.get_by_label("Tick", exact=True).fill("160")
    left = page.locator(".columns .card").first
    found = lab.tactus("explain", first, "--tick", 160)[1]
    words = lambda span: "-".join(map(str, dict.fromkeys(span)))
    (bank,) = found["banks"]
    expect(left.locator(".strip figcaption")).to_have_text(
        list(map(words, bank["long"] + bank["short"]))
    )

    before = pixels(left.locator(".timeline"))
    press(left, "Explain this tick")
    expect(left.locator(".moment").first).to_contain_text(
        f"ticks {words(found['ranking'][0]['ticks'])}"
    )
    changed = (pixels(left.locator(".timeline")) != before).any(2)[5].nonzero()[0]
    ticks = int(page.get_by_label("Tick", exact=True).get_attribute("max")) + 1
    start, end = np.multiply(found["ranking"][0]["ticks"], before.shape[1] / ticks)
    assert set(range(int(start) + 1, int(end))) <= set(changed)

    press(left, "Void")
    expect(left.locator("dl")).to_contain_text("void")


def test_episode_ends_an_explanation_and_refuses_the_next(lab):
    (file,) = lab.record("sessions/day", "--task", "timer")
    lab.run()
    process, address = console(lab, "--recordings", "sessions")
    asked = {"path": file.relative_to(file.parents[1]), "tick": 480}
    origin = {"Origin": address.split("/?")[0]}
    explain = lambda: ask(address, "/explain", "POST", headers=origin, **asked)
    children = lambda: "".join(
        each.read_text()
        for each in Path(f"/proc/{process.pid}/task").glob("*/children")
    )

    with ThreadPoolExecutor() as pool:
        answer = pool.submit(explain)
        # Paused, it cannot end by itself.
        child = int(until(children))
        until(lambda: b"explain" in Path(f"/proc/{child}/cmdline").read_bytes())
        os.kill(child, signal.SIGSTOP)
        assert lab.ask("start")["accepted"]
        assert b"an episode is running" in answer.result()[1]
    until(lambda: not children())
    assert b"an episode is running" in explain()[1]


def test_demo_serves_the_page_and_stop_stays_on_a_phones_screen(lab, visit):
    words = ["demo", "--policy", "memoact", "--listen", lab.endpoint, "--record", "out"]
    demo = lab.spawn(
        *words, "--console", "127.0.0.1:0", stderr=subprocess.PIPE, text=True
    )
    page = visit(next(line for line in demo.stderr if "token=" in line).strip())
    page.set_viewport_size({"width": 360, "height": 640})
    press(page, "Start")
    expect(page.locator(".strip .long img")).to_have_count(2)
    page.locator("#moved").scroll_into_view_if_needed()

    assert page.evaluate(
        "scrollY > 0 && document.documentElement.scrollWidth <= innerWidth"
    )
    expect(page.locator("#stop")).to_be_in_viewport(ratio=1)
    page.locator("#stop").click()
    shows(page, "idle")
    demo.terminate()
    assert demo.wait() == 0


def ask(address, route, method="GET", token=True, headers=(), body=None, **query):
    parts = urlsplit(address)
    connection = http.client.HTTPConnection(parts.netloc)
    given = [parts.query if token is True else token, urlencode(query)]
    connection.request(method, f"{route}?{'&'.join(given)}", body, dict(headers))
    response = connection.getresponse()
    return response.status, response.read()


def test_no_token_another_origin_or_another_host_is_refused(lab):
    lab.run(still(lab))
    address = console(lab)[1]
    parts = urlsplit(address)
    own, live = f"http://{parts.netloc}", f"ws://{parts.netloc}/live"
    strangers = ["http://example.invalid", "http://127.0.0.1:1", "null"]

    for route in ("/", "/main.js", "/sessions"):
        assert ask(address, route)[0] == 200
        for token in ("", "token=", parts.query[:-1], parts.query + "0"):
            assert ask(address, route, token=token)[0] == 403
        for origin in strangers:
            assert ask(address, route, headers={"Origin": origin})[0] == 403
        assert (
            ask(address, route, headers={"Host": f"example.invalid:{parts.port}"})[0]
            == 403
        )
    assert ask(address, "/", headers={"Host": "localhost:8000"})[0] == 200

    for query, origin in [
        ("", own),
        *((parts.query, each) for each in (None, *strangers)),
    ]:
        with (
            pytest.raises(InvalidStatus, match="403"),
            connect(f"{live}?{query}", origin=origin, proxy=None),
        ):
            pass
        headers = {"Origin": origin} if origin else {}
        assert ask(address, "/stop", "POST", query, headers)[0] == 403
    assert lab.status()["stops"] == 0
    assert ask(address, "/stop", "POST", headers={"Origin": own})[0] == 200
    assert lab.status()["stops"] > 0
    assert urlsplit(console(lab)[1]).query != parts.query


def test_only_recordings_in_the_folder_are_served(lab):
    (inside,) = lab.record("shelf/day", "--max-steps", 3)
    (outside,) = lab.record("private", "--max-steps", 4)
    inside.with_name("episode-000002.mcap").symlink_to(outside)
    shutil.copy(inside, inside.with_name("episode-000003.mcap"))
    inside.with_name("episode-000003.labels.jsonl").symlink_to(lab.folder / "notes")
    (lab.folder / "shelf/linked").symlink_to(outside.parent)
    address = console(lab, "--recordings", "shelf")[1]
    posted = {"Origin": address.split("/?")[0], "Content-Type": "application/json"}

    assert ask(address, "/frame", path="day/episode-000001.mcap", tick=2)[0] == 200
    assert ask(address, "/frame", path="day/episode-000001.mcap", tick=3)[0] == 400
    kept = next(inside.parent.glob("bundle-*/policy.toml"))
    for path in (
        outside,
        "../private/episode-000001.mcap",
        "day/episode-000002.mcap",
        "day/episode-000003.mcap",
        "linked/episode-000001.mcap",
        kept,
    ):
        for route in ("/episode", "/frame"):
            assert ask(address, route, path=path)[0] == 400
        assert ask(address, "/explain", "POST", headers=posted, path=path)[0] == 400
        body = json.dumps({"label": "void", "recording": str(path)})
        assert ask(address, "/label", "POST", headers=posted, body=body)[0] == 400
    assert not any(path.exists() for path in lab.folder.rglob("*.jsonl"))

    for path in ("..", "linked", outside.parent):
        assert (
            ask(address, "/report", path=path)[0]
            == ask(address, "/session", path=path)[0]
            == 400
        )
    assert [
        each["name"] for each in json.loads(ask(address, "/sessions")[1])["sessions"]
    ] == ["day"]
    report = json.loads(ask(address, "/session", path="day")[1])["report"]
    assert [episode["ticks"] for episode in report["episodes"]] == [3]
    assert ["is left out" in remark for remark in report["remarks"]] == [True, True]


def test_beyond_loopback_a_page_can_only_watch_and_stop(lab):
    script = """
import json, subprocess, sys
from websockets.sync.client import connect
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
with subprocess.Popen([*sys.argv[1:], "--bind", "0.0.0.0:7450", "--json"], stdout=subprocess.PIPE) as console:
    try:
        token = json.loads(console.stdout.readline())["address"].split("?")[1]
        with connect(f"ws://127.0.0.1:7450/live?{token}", origin="http://127.0.0.1:7450", proxy=None) as page:
            while not (status := json.loads(page.recv())["news"]["status"]):
                page.send('{"seen": {"pictures": false}}')
            motion = {"seen": {key: status[key] for key in ("boot", "stops", "at_ns")}}
            for order in ({"start": motion}, {"home": motion}, "recover", "stop"):
                page.send(json.dumps({"order": order}))
                print(*json.loads(page.recv()))
    finally:
        console.kill()
"""
    lab.endpoint = None
    lab.run(still(lab), f'[zenoh]\nlisten = ["{lab.own_endpoint}"]')
    command = ["unshare", *AS_ROOT, "--net", sys.executable, "-c", script, lab.binary]
    said = subprocess.check_output(
        [*command, "console", "--connect", lab.own_endpoint], timeout=60
    )

    assert said.split() == [b"refused"] * 3 + [b"done"]
    assert (lab.status()["episode"], lab.status()["stops"]) == (0, 1)
