"""`tactus serve` as a process, and the adapter's client for it."""

import contextlib
import json
import re
import subprocess
import sys
import threading

from conftest import REPOSITORY

sys.path.append(str(REPOSITORY / "deploy/robotwin"))
import tactus_robotwin as robotwin

__all__ = ["robotwin", "serving"]


class Server:
    def __init__(self, process):
        self.process, self.log = process, []
        while not (found := re.search(r"ws://\S+", line := process.stderr.readline())):
            assert line, f"the server has exited: {self.log}"
            self.log.append(line)
        self.url = found[0]
        threading.Thread(target=self.log.extend, args=[process.stderr]).start()

    def results(self):
        """Ends the server, and returns the outcome of each episode."""
        self.process.terminate()
        report = json.loads(self.process.stdout.read())
        assert self.process.wait() == 0
        return report["results"]


@contextlib.contextmanager
def serving(lab, bundle, *options):
    arguments = ["serve", "--bundle", bundle, "--bind", "127.0.0.1:0", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = lab.popen([*arguments, "--record", "served", *options], **pipes)
    try:
        yield Server(process)
    finally:
        process.kill()
        process.wait()
