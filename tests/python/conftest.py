"""Runs the built binary in scratch folders, and talks to it with Zenoh's own Python client."""

import json
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
import zenoh

REPOSITORY = Path(__file__).parents[2]
BINARY = os.environ.get("TACTUS", str(REPOSITORY / "target/release/tactus"))


EXAMPLE = (REPOSITORY / "deploy/sim.toml").read_text()
SIM_ARM = EXAMPLE[EXAMPLE.index("[arms.main]") : EXAMPLE.index("[cameras.side]")]
SIM_CAMERA = EXAMPLE[EXAMPLE.index("[cameras.side]") : EXAMPLE.index("[sim]")]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def connect(endpoint, mode="client"):
    config = {
        "mode": mode,
        "connect": {"endpoints": [endpoint]},
        "listen": {"endpoints": []},
        "scouting": {"multicast": {"enabled": False}, "gossip": {"enabled": False}},
    }
    return zenoh.open(zenoh.Config.from_json5(json.dumps(config)))


class Lab:
    def __init__(self, folder):
        self.folder = folder
        self.binary = BINARY
        self.daemon = None
        self.session = None
        self.peers = []
        self.others = []
        # No test finds a daemon, or leaves a socket, outside its own folder.
        self.sockets = tempfile.TemporaryDirectory(prefix="tactus-")
        self.environment = {"TACTUS_RUNTIME_DIR": self.sockets.name}
        self.own_endpoint = f"unixsock-stream/{self.sockets.name}/sim.sock"
        self.port = free_port()
        self.endpoint = f"tcp/127.0.0.1:{self.port}"

    def popen(self, arguments, within=(), environment=None, **options):
        command = [*within, self.binary, *map(str, arguments)]
        env = os.environ | self.environment | (environment or {})
        return subprocess.Popen(command, cwd=self.folder, env=env, **options)

    def spawn(self, *arguments, **options):
        """A process beside the daemon, which ends with the test."""
        self.others.append(self.popen(arguments, **options))
        return self.others[-1]

    def tactus(self, *arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        process = self.popen([*arguments, "--json"], **pipes, **options)
        output, _ = process.communicate()
        return process.returncode, json.loads(output)

    def text(self, *arguments):
        """The exit code, and all that a person would read."""
        process = self.popen(
            arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        output, _ = process.communicate()
        return process.returncode, output.decode()

    def record(self, folder, *options):
        """The recordings of a `tactus eval`."""
        code, report = self.tactus("eval", "--record", folder, *options)
        assert code == 0, report
        return [Path(outcome["recording"]) for outcome in report["results"]]

    def write_rig(self, bundle=None, extra="", devices=None, policy="delay_ticks = 4"):
        """The example rig, with `devices` in place of its arm and cameras."""
        rig = EXAMPLE
        if bundle:
            rig = rig.replace('demo = "recat-recall"', f'bundle = "{bundle}"\n{policy}')
        if devices:
            rig = f"safety.accept_no_real_time = true\n{rig[: rig.index('[arms.main]')]}{devices}"
        if self.endpoint:
            rig += f'\n[zenoh]\nlisten = ["{self.endpoint}"]'
        (self.folder / "rig.toml").write_text(
            f'{rig}\n[recording]\ndir = "sessions"\n{extra}'
        )

    def run(
        self,
        bundle=None,
        extra="",
        devices=None,
        *,
        mode="client",
        options=(),
        peers=(),
        policy="delay_ticks = 4",
    ):
        """Starts the daemon. Each of `peers` gets the session before the daemon is ready."""
        self.write_rig(bundle, extra, devices, policy)
        self.launch(mode=mode, options=options, peers=peers)

    def launch(self, *, mode="client", options=(), peers=(), **process):
        """The same on the rig that is there, also after a daemon has died."""
        if self.session:
            self.session.close()
        self.daemon = self.popen(["run", "--config", "rig.toml", *options], **process)
        until(self.listening)

        self.session = connect(self.endpoint or self.own_endpoint, mode)
        for peer in peers:
            peer.start(self.session)
            self.peers.append(peer)
        until(lambda: self.get("tactus/sim/status"))

    def listening(self):
        assert self.daemon.poll() is None, "the daemon has exited"
        if not self.endpoint:
            with socket.socket(socket.AF_UNIX) as probe:
                return probe.connect_ex(f"{self.sockets.name}/sim.sock") == 0
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def get(self, key, payload=None):
        replies = self.session.get(key, payload=payload)
        return [json.loads(reply.ok.payload.to_bytes()) for reply in replies]

    def ask(self, command, payload=None):
        (answer,) = self.get(f"tactus/sim/cmd/{command}", payload)
        return answer

    def put(self, command, payload=""):
        self.session.put(f"tactus/sim/cmd/{command}", payload)

    def status(self):
        (status,) = self.get("tactus/sim/status")
        return status

    def wait_for(self, wanted):
        return until(lambda: wanted(status := self.status()) and status, self.status)

    def carry_out(self, command, payload=None):
        """Sends a command, and returns the status once the robot is idle or in fault."""
        answer = self.ask(command, payload)
        assert answer["accepted"], answer["reason"]
        return self.wait_for(lambda status: status["state"] in ("idle", "fault"))

    def watch(self, name):
        samples = []
        self.session.declare_subscriber(f"tactus/sim/{name}", samples.append)
        return samples

    def episode(self, seed=0):
        """Runs one episode to its end and closes the daemon, so that the recording is whole."""
        assert self.ask("start", json.dumps({"seed": seed}))["accepted"]
        outcome = self.wait_for(lambda status: status["last_episode"])["last_episode"]
        self.close()
        return outcome

    def assert_replays(self, outcome):
        """Once its file is closed."""

        def replay():
            return self.tactus("replay", outcome["recording"])

        code, whole = until(lambda: (done := replay())[1].get("outcome") and done)
        assert (code, whole["ticks"], whole["incomplete"]) == (
            0,
            outcome["ticks"],
            None,
        )

    def close(self):
        while self.peers:
            self.peers.pop().stop()
        if self.session:
            self.session.close()
        if self.daemon:
            self.daemon.terminate()
            assert self.daemon.wait(timeout=30) == 0
        self.session = self.daemon = None


def until(condition, explain=str):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting: {explain()}"
        time.sleep(0.02)
    return result


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    try:
        lab.close()
    finally:
        for process in lab.others:
            process.kill()
            process.wait()
