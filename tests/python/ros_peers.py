"""A robot and a camera that speak ROS 2 messages over Zenoh, encoded by rosbags."""

import threading

import numpy as np
from rosbags.typesys import Stores, get_typestore

ROS = get_typestore(Stores.ROS2_JAZZY)


def decode(sample, name):
    return ROS.deserialize_cdr(sample.payload.to_bytes(), name)


def encode(name, count, /, **fields):
    stamp = ROS.types["builtin_interfaces/msg/Time"](sec=count, nanosec=0)
    header = ROS.types["std_msgs/msg/Header"](stamp=stamp, frame_id="")
    return bytes(ROS.serialize_cdr(ROS.types[name](header=header, **fields), name))


class Sender:
    """Calls `send` every `period` unless `silent`."""

    def start(self, session):
        self.session, self.count, self.silent = session, 0, False
        self.stopped = threading.Event()
        self.thread = threading.Thread(target=self.run)
        self.thread.start()

    def run(self):
        while not self.stopped.wait(self.period):
            if not self.silent:
                self.send()

    def stop(self):
        self.stopped.set()
        self.thread.join()


class Robot(Sender):
    """Goes wherever it is told at once, and keeps every setpoint."""

    period = 0.01

    def __init__(self, pose):
        self.pose, self.setpoints, self.drift = dict(pose), [], 0.0

    def start(self, session):
        session.declare_subscriber("robot/*/command", self.follow)
        super().start(session)

    def follow(self, sample):
        command = decode(sample, "trajectory_msgs/msg/JointTrajectory")
        (point,) = command.points
        self.pose.update(zip(command.joint_names, point.positions, strict=True))
        if str(sample.key_expr) == "robot/arm/command":
            self.setpoints.append(point.positions.copy())

    def send(self):
        if self.drift:
            self.pose["shoulder"] += self.drift
        # Each joint in a message of its own, as drivers of separate parts send them.
        for name, position in list(self.pose.items()):
            none = np.zeros(0)
            fields = {
                "position": np.array([position]),
                "velocity": none,
                "effort": none,
            }
            state = encode("sensor_msgs/msg/JointState", 0, name=[name], **fields)
            self.session.put("robot/joint_states", state)


class Camera(Sender):
    """Sends an orange image as bgr8 with padded rows. `frozen` repeats the last stamp."""

    COLOUR = (250, 120, 10)

    def __init__(self):
        self.period, self.frozen = 1 / 33, False
        rows = np.zeros((192, 256 * 3 + 16), np.uint8)
        rows[:, : 256 * 3] = np.tile(self.COLOUR[::-1], 256)
        self.fields = {
            "height": 192,
            "width": 256,
            "step": rows.shape[1],
            "data": rows.ravel(),
        }

    def send(self):
        self.count += not self.frozen
        image = encode(
            "sensor_msgs/msg/Image",
            self.count,
            encoding="bgr8",
            is_bigendian=0,
            **self.fields,
        )
        self.session.put("camera/image_raw", image)
