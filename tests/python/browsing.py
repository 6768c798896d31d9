"""`tactus console` as a process, and headless Chromium to look at it."""

import contextlib
import json
import shutil
import subprocess

from playwright.sync_api import sync_playwright


def console(lab, *options):
    """Starts one, and returns the process and its address."""
    words = ["console", "--json", "--connect", lab.endpoint, *options]
    words += ["--bind", "127.0.0.1:0"] * ("--bind" not in options)
    process = lab.spawn(*words, stdout=subprocess.PIPE)
    return process, json.loads(process.stdout.readline())["address"]


@contextlib.contextmanager
def chromium():
    """It can resolve no name but `localhost`."""
    program = shutil.which("chromium")
    assert program, "run tests/peers/packaging/setup"
    rules = "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
    options = ["--disable-gpu", "--disable-quic", f"--host-resolver-rules={rules}"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=options)
        yield browser
        browser.close()
