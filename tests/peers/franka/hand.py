"""franka-sim's Hand server, with fingers that take time to move and can be stopped.

As users report of the real Hand, `stop` ends a grip, and a `move` into an object does not return.
"""

import contextlib
import math
import threading
import time

from franka_sim.gripper.backend import FrankaHandSim, validate_width
from franka_sim.gripper.protocol import GripperCommand
from franka_sim.gripper.server import FrankaGripperServer

# A grasp closes until it meets something. This is the width at which `recall` holds its block.
OBJECT_WIDTH = 0.02


class Fingers(FrankaHandSim):
    def __init__(self) -> None:
        super().__init__(object_width=OBJECT_WIDTH)
        self.stopped = threading.Event()

    def travel(self, goal: float, speed: float) -> bool:
        """Whether the fingers came to `goal`, or to an object, before a stop."""
        start, began = self.width, time.monotonic()
        end = self._blocked(goal)
        while not self.stopped.wait(0.01):
            covered = speed * (time.monotonic() - began)
            if covered >= abs(end - start):
                self.width = end
                return True
            self.width = start + math.copysign(covered, end - start)
        return False

    def move(self, width: float, speed: float) -> bool:
        validate_width(width, self.max_width, "move")
        self.is_grasped = False
        if self.travel(width, speed) and self.width != width:
            self.stopped.wait()
        return self.width == width

    def grasp(self, width, epsilon_inner, epsilon_outer, speed, force) -> bool:
        self.is_grasped = False
        return self.travel(0.0, speed) and super().grasp(
            width, epsilon_inner, epsilon_outer, speed, force
        )

    def stop(self) -> bool:
        self.is_grasped = False
        return True


class HandServer(FrankaGripperServer):
    def __init__(self, host: str) -> None:
        super().__init__(host=host, backend=Fingers())
        self.client = self.moving = None
        self.commands = []
        self.late_stops = False

    def report(self) -> dict:
        return {"hand": self.commands, "grasped": self.backend.is_grasped}

    def handle_client(self, sock) -> None:
        self.client = sock
        super().handle_client(sock)

    def _dispatch_command(self, sock, header, payload) -> None:
        self.commands.append(GripperCommand(header.command).name[1:].lower())
        if header.command == GripperCommand.kStop and not self.late_stops:
            self.backend.stopped.set()
        if self.moving:
            self.moving.join()

        self.backend.stopped.clear()
        self.moving = threading.Thread(
            target=self.execute, args=(sock, header, payload), daemon=True
        )
        self.moving.start()

    def execute(self, *request) -> None:
        # The client may be gone before the fingers arrive.
        with contextlib.suppress(OSError):
            super()._dispatch_command(*request)
