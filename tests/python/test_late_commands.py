"""A start or home from the command line that a link holds up, or that a stop overtakes."""

import contextlib
import socket
import threading
import time

import pytest
import toy_bundle
from hosts import ArmHost, local_link
from test_trials import Terminal, prepare

TOO_LATE_S = 2.1


class Relay:
    """A link to the daemon. It calls `meanwhile` before it passes on the bytes in `hold`, once."""

    def __init__(self, lab):
        self.listener, self.port = socket.create_server(("127.0.0.1", 0)), lab.port
        self.endpoint = f"tcp/127.0.0.1:{self.listener.getsockname()[1]}"
        self.hold = self.meanwhile = None
        threading.Thread(target=self.accept, daemon=True).start()
        lab.peers.append(self)

    def accept(self):
        with contextlib.suppress(OSError):
            while near := self.listener.accept()[0]:
                far = socket.create_connection(("127.0.0.1", self.port))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self.carry, args=ends, daemon=True).start()

    def carry(self, source, target):
        source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        with source, contextlib.suppress(OSError):
            while data := source.recv(65536):
                if self.hold and self.hold in data:
                    self.hold = None
                    self.meanwhile()
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    def stop(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


def assert_never_moved(lab):
    status = lab.status()
    assert (status["episode"], status["state"], status["reason"]) == (0, "idle", None)


@pytest.mark.parametrize("command", ["start", "home"])
def test_command_that_is_late_or_overtaken_is_refused(lab, command):
    lab.run(toy_bundle.write(lab.folder / "toy", turn=("joint1", 0.001)))
    relay = Relay(lab)
    for relay.hold, relay.meanwhile, reason in (
        (b"at_ns", lambda: time.sleep(TOO_LATE_S), "held up on its way"),
        (b'"seen"', lambda: time.sleep(TOO_LATE_S), "held up on its way"),
        (b"status", lambda: lab.ask("stop"), "a stop came first"),
        (b'"seen"', lambda: lab.ask("stop"), "a stop came first"),
    ):
        code, report = lab.tactus(command, "--connect", relay.endpoint)
        assert code == 1 and reason in report["error"]
        assert_never_moved(lab)

    assert lab.tactus("stop", "--connect", relay.endpoint)[0] == 0
    assert lab.tactus(command, "--connect", relay.endpoint)[0] == 0


def test_home_may_follow_a_stop_that_also_reached_the_arm_host(lab):
    lab.endpoint = None
    lab.write_rig(toy_bundle.write(lab.folder / "toy"), local_link(lab))
    host = ArmHost(lab)
    lab.launch()
    for stops in range(1, 4):
        assert lab.tactus("stop")[0] == 0
        assert host.status()["stops"] >= stops
        assert lab.tactus("home")[1].get("reason") == "at home"


def test_key_of_a_trial_that_is_late_or_overtaken_is_refused(lab):
    prepare(lab)
    relay = Relay(lab)
    terminal = Terminal(lab, endpoint=relay.endpoint)

    for meanwhile, reason in (
        (lambda: time.sleep(TOO_LATE_S), "it was held up"),
        (lambda: lab.ask("stop"), "a stop came first"),
    ):

        def press_during_the_stall(meanwhile=meanwhile):
            terminal.tmux("send-keys", "-l", "h")
            # tmux passes the key on in its own time.
            time.sleep(0.5)
            meanwhile()

        terminal.expect(r"\[h\] home")
        relay.meanwhile, relay.hold = press_during_the_stall, b"status"
        terminal.expect(f"home was refused: {reason}")
        assert_never_moved(lab)

    terminal.press("[h] home", "h")
    relay.meanwhile, relay.hold = lambda: lab.ask("stop"), b"cmd/start"
    terminal.press("[s] start", "s")
    terminal.expect("start was refused: a stop came first")
    assert lab.status()["episode"] == 0

    terminal.press("[s] start", "s")
    lab.wait_for(lambda status: status["episode"] == 1)
