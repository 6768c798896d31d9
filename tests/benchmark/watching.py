"""What open console pages do to the tick."""

import json
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from race import ROOT
from targets import within

sys.path.append(str(ROOT / "tests/python"))

PAGES = 5
ROUNDS = 10


def console(options):
    """The same episodes with five pages and with no console, in turns."""
    import browsing
    import episode_files
    from conftest import Lab

    recordings = {0: [], PAGES: []}
    with tempfile.TemporaryDirectory() as folder, browsing.chromium() as browser:
        lab = Lab(Path(folder))
        try:
            lab.run()
            for seed in range(ROUNDS):
                for pages in sorted(recordings, reverse=seed % 2):
                    with ExitStack() as stack:
                        if pages:
                            process, address = browsing.console(lab)
                            stack.callback(process.terminate)
                        for _ in range(pages):
                            page = stack.enter_context(browser.new_page())
                            page.goto(address)
                            page.wait_for_selector('[data-key="input/wrist"] canvas')
                        lab.carry_out("home")
                        status = lab.carry_out("start", json.dumps({"seed": seed}))
                        assert status["last_episode"]["success"], status["reason"]
                        recordings[pages].append(status["last_episode"]["recording"])
        finally:
            lab.close()

        def p99(files):
            ticks = (
                t for file in files for t in episode_files.read(file)["/tick"].values()
            )
            return float(np.percentile([tick.tick_ms for tick in ticks], 99))

        name = f"tick p99: with {PAGES} console pages against none"
        return [within(name, p99(recordings[PAGES]), p99(recordings[0]), 1.1)]
