"""How the stand-in's arm and gripper move, and which commands they object to.

Angles are in 0.001 degree. The limits are Realman's documented ones; the motion is made up.
"""

import math

RANGES = [178_000, 130_000, 135_000, 178_000, 128_000, 360_000]
MAX_STEP = 10_000
MAX_SPEED = 180_000
MAX_ACCELERATION = 600_000
LAG_S = 0.015


class Arm:
    """Follows pass-through with a lag. Frames are judged as if exactly one period apart."""

    def __init__(self, angles, period):
        self.period = period
        self.system_error = 0
        self.error_pushed = False
        self.joint_errors = [0] * 6
        self.enabled = [1] * 6
        self.drift = 0.0
        self.place(angles)

    def place(self, angles):
        self.position = [float(angle) for angle in angles]
        self.target = self.before = list(angles)
        # An error stops the arm while frames are on their way. Those are no violation.
        self.interrupted = False

    def angles(self):
        return [round(angle) for angle in self.position]

    def advance(self, seconds):
        share = 1 - math.exp(-seconds / LAG_S)
        for joint, target in enumerate(self.target):
            self.position[joint] += (target - self.position[joint]) * share
        if self.drift:
            self.position[0] += self.drift * seconds
            self.place(self.position)

    def fail(self, code):
        self.system_error, self.error_pushed = code, False
        self.place(self.angles())
        self.interrupted = bool(code)

    def follow(self, frame):
        """Takes a frame, or ignores it and returns what is wrong with it."""
        if self.system_error and not self.error_pushed:
            return None
        # A motion command clears a system error, so a driver has to latch it.
        self.system_error = 0

        if len(frame) != 6 or any(type(angle) is not int for angle in frame):
            return f"frame {frame} is not six integers"
        for joint, angle in enumerate(frame):
            step = angle - self.target[joint]
            change = step - (self.target[joint] - self.before[joint])
            for what, value, limit in [
                ("angle", angle, RANGES[joint]),
                ("step", step, MAX_STEP),
                ("speed", step / self.period, MAX_SPEED),
                ("acceleration", change / self.period**2, MAX_ACCELERATION),
            ]:
                if abs(value) > limit:
                    problem = f"joint{joint + 1} {what} {value:.0f}, limit {limit}"
                    return None if self.interrupted else problem

        self.before, self.target = self.target, frame
        return None


class Gripper:
    """A CTAG2F90-C: 0 counts is open and 9000 is closed."""

    ENABLE, TARGET, SPEED, FORCE, START = 0x100, 0x102, 0x104, 0x105, 0x108
    COUNTS_PER_SECOND_PER_SPEED = 200

    def __init__(self, position_register):
        self.position_register = position_register
        self.position = self.target = 0.0
        # Where an object stops closing fingers.
        self.obstacle = 9000.0
        self.registers = dict.fromkeys(range(self.ENABLE, self.START + 1), 0)
        self.writes = 0

    def advance(self, seconds):
        travel = self.registers[self.SPEED] * self.COUNTS_PER_SECOND_PER_SPEED * seconds
        wanted = min(self.target, self.obstacle) - self.position
        self.position += max(-travel, min(travel, wanted))

    def gripping(self):
        return self.target > self.obstacle and self.position >= self.obstacle - 1

    def read(self, address, count):
        if address != self.position_register:
            return None
        return [*divmod(round(self.position), 0x10000), *[0] * count][:count]

    def write(self, address, words):
        """Returns what is wrong with the write, if anything is."""
        self.writes += 1
        for register, word in enumerate(words, address):
            if register not in self.registers or not 0 <= word <= 0xFFFF:
                return f"gripper register {register:#x} cannot take {word}"
            self.registers[register] = word

        started, self.registers[self.START] = self.registers[self.START], 0
        if started and self.registers[self.ENABLE]:
            target = self.registers[self.TARGET] << 16 | self.registers[self.TARGET + 1]
            if target > 9000:
                return f"gripper target {target}, limit 9000"
            self.target = target
        return None
