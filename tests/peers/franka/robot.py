"""franka-sim's FR3, with all its checks enforced, in lock step with its client.

The protocol, the checks and the physics are franka-sim's. Only the pacing differs: during a motion
each cycle waits for its command, and time lost that way is made up. So a busy machine loses no
packet, and a test chooses which ones are lost.
"""

import random
import tempfile
import threading
from pathlib import Path
from xml.etree import ElementTree

from franka_sim.franka_sim_server import FrankaSimServer
from franka_sim.mujoco_franka_sim import MujocoFrankaSim
from franka_sim.server import state_stream

# In cycles. Below zero, this is how far behind the stream may fall and still catch up.
state_stream._MIN_STATE_SPACING = -100

# What the URDF leaves out: the motors' inertia in kg m^2, and dry friction in Nm.
ARMATURE = 0.2
FRICTION = [1.1, 1.1, 1.1, 1.1, 0.8, 0.4, 0.25]


def physics() -> MujocoFrankaSim:
    """The arm of franka-sim's own URDF, without the meshes that it would have to download."""
    urdf = ElementTree.parse(FrankaSimServer.DEFAULT_ARM_URDF)
    for link in urdf.iter("link"):
        for shape in link.findall("visual") + link.findall("collision"):
            link.remove(shape)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "fr3.urdf"
        urdf.write(path)
        arm = MujocoFrankaSim(model_path=path)
        arm.initialize_simulation()

    # Without that inertia, the settling steps above shake the wrist.
    arm.model.dof_armature[:] = ARMATURE
    arm.model.dof_frictionloss[:] = FRICTION
    arm.data.qpos[:] = arm.latest_joint_positions
    arm.data.qvel[:] = 0
    arm.step()
    return arm


class Losses:
    """How many states and commands are still to be lost, and how many have been."""

    def __init__(self) -> None:
        self.states = self.commands = self.total = 0
        self.at_random = False
        self.random = random.Random(1)

    def cycle(self) -> None:
        # A real Panda has been seen to lose 2 to 7 ms about seven times a second.
        if self.at_random and self.random.random() < 0.01:
            run = self.random.randint(1, 7)
            self.states, self.commands = self.random.choice([(run, 0), (0, run)])


def message_id(packet: bytes) -> int:
    return int.from_bytes(packet[:8], "little")


class Wire:
    """The robot's UDP socket, which loses packets and knows whether an answer is due."""

    def __init__(self, udp, losses: Losses) -> None:
        self.udp, self.losses = udp, losses
        self.answered = threading.Event()
        self.sent_id = self.heard_id = 0
        self.in_step = False

    def __getattr__(self, name: str):
        return getattr(self.udp, name)

    def sendto(self, state: bytes, address) -> None:
        if self.losses.states:
            self.losses.states -= 1
            self.losses.total += 1
        else:
            self.sent_id = message_id(state)
            self.answered.clear()
            self.udp.sendto(state, address)

    def recvfrom(self, size: int):
        command, address = self.udp.recvfrom(size)
        self.heard_id = message_id(command)
        if self.losses.commands:
            self.losses.commands -= 1
            self.losses.total += 1
        elif self.in_step and self.heard_id == self.sent_id:
            return command, address
        # Only a motion's first commands can be late. They are lost too: franka-sim would echo
        # their torques without counting them, and then see a step.
        self.note_answer(self.heard_id)
        return b"", address

    def note_answer(self, to_id: int) -> None:
        if to_id == self.sent_id:
            self.answered.set()


class Robot(FrankaSimServer):
    # The mode that each new connection finds the robot in, if not idle.
    first_mode = None

    def __init__(self, host: str) -> None:
        super().__init__(
            host=host,
            physics_sim=physics(),
            enable_gripper=False,
            enforce_motion_limits=True,
            enforce_comm_constraints=True,
        )
        self.losses = Losses()
        self.thresholds = None
        self.motions = self.finished = self.recoveries = 0
        self.first_torque = self.last_torque = None

    def reset_state(self) -> None:
        super().reset_state()
        if self.first_mode is not None:
            self.robot_state.set_robot_mode(self.first_mode)

    def report(self) -> dict:
        return {
            "motions": self.motions,
            "finished": self.finished,
            "recoveries": self.recoveries,
            "lost": self.losses.total,
            "first_torque": self.first_torque,
            "last_torque": self.last_torque,
            "thresholds": self.thresholds,
        }

    def start_command_receiver(self) -> None:
        self.udp_socket = Wire(self.udp_socket, self.losses)
        super().start_command_receiver()

    def _drain_gate(self, answer_deadline: float = 0.0) -> float:
        wire = self.udp_socket
        while self.connection_running:
            # A client reads a few states before it sends a motion's first command.
            running = bool(self.current_motion_id)
            wire.in_step = running and wire.heard_id > self._motion_epoch_id
            if not wire.in_step:
                break
            if wire.answered.wait(0.002):
                self.losses.cycle()
                break
        return 0.0

    def _account_for_communication_cycle(self) -> None:
        # This is where a lost command is extrapolated, so the physics comes after it.
        super()._account_for_communication_cycle()
        self.physics_sim.step()

    def _dispatch_control_command(self, command, **options) -> None:
        super()._dispatch_control_command(command, **options)
        self.last_torque = max(map(abs, command["tau_J_d"]))
        if self.first_torque is None:
            self.first_torque = self.last_torque
        if wire := self.udp_socket:
            wire.note_answer(command["message_id"])

    def _finish_motion(self, command) -> None:
        self.finished += bool(self.current_motion_id)
        super()._finish_motion(command)

    def handle_move_command(self, *request) -> None:
        self.motions += 1
        self.first_torque = None
        super().handle_move_command(*request)

    def handle_set_collision_behavior_command(self, client, header, payload) -> None:
        self.thresholds = memoryview(payload).cast("d").tolist()
        super().handle_set_collision_behavior_command(client, header, payload)

    def handle_automatic_error_recovery_command(self, *request) -> None:
        self.recoveries += 1
        super().handle_automatic_error_recovery_command(*request)
