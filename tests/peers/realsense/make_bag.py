"""Records a .bag file of known frames through librealsense's own recorder.

Frames are numbered from 1. In frame n, the pixel in column x and row y has

    red   = (n + x) % 256
    green = (n // 256 + y) % 256
    blue  = (128 + x + y) % 256
    depth = 500 + n + x + 2 * y  millimetres

so the first pixel gives the number: n = red + 256 * green.

The recorder dates frames by the clock, so this takes as long as the file plays.
The file appears at once, when it is complete.
"""

import argparse
import time
from array import array
from pathlib import Path

import pyrealsense2 as rs

# The colour sensor's controls, with a D435's ranges: minimum, maximum and default.
CONTROLS = {
    rs.option.enable_auto_exposure: (0, 1, 1),
    rs.option.auto_exposure_priority: (0, 1, 1),
    rs.option.exposure: (1, 10000, 166),
    rs.option.gain: (0, 128, 64),
    rs.option.enable_auto_white_balance: (0, 1, 1),
    rs.option.white_balance: (2800, 6500, 4600),
}


def arguments() -> argparse.Namespace:
    def integers(separator):
        return lambda text: [int(part) for part in text.split(separator)]

    parser = argparse.ArgumentParser(
        "make-bag",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("out", type=Path)
    add("--size", type=integers("x"), required=True, metavar="WxH")
    add("--fps", type=int, required=True)
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("--frames", type=int, help="record frames 1 to FRAMES")
    which.add_argument("--numbers", type=integers(","), help="record these, as 1,2,2,3")
    add("--format", choices=["rgb8", "bgr8", "rgba8", "bgra8"], default="rgb8")
    add("--depth-steps-per-mm", type=int, default=1, help="sets the depth unit")
    add("--depth-frames", type=int, help="end depth after this many; 0 records none")
    add("--serial", default="000000000001")
    add("--usb", default="3.2", help="the USB version that the camera reports")
    return parser.parse_args()


def colour_pixels(n: int, width: int, height: int, layout: str) -> bytearray:
    channels = layout.removesuffix("8")
    ramp = bytes(value % 256 for value in range(256 + width))

    def rows(start):
        return b"".join(ramp[(start + y) % 256 :][:width] for y in range(height))

    planes = {
        "r": ramp[n % 256 :][:width] * height,
        "g": b"".join(bytes([(n // 256 + y) % 256]) * width for y in range(height)),
        "b": rows(128),
        "a": b"\xff" * (width * height),
    }
    pixels = bytearray(width * height * len(channels))
    for place, channel in enumerate(channels):
        pixels[place :: len(channels)] = planes[channel]
    return pixels


def depth_pixels(n: int, width: int, height: int, steps_per_mm: int) -> bytearray:
    ramp = array("H", ((500 + n + i) * steps_per_mm for i in range(width + 2 * height)))
    return bytearray().join(ramp[2 * y : 2 * y + width] for y in range(height))


class Stream:
    """One video stream of a software device, on a sensor of its own."""

    def __init__(self, device, name, kind, layout, pixel_bytes, options):
        self.width, height = options.size
        self.pixel_bytes = pixel_bytes

        intrinsics = rs.intrinsics()
        intrinsics.width, intrinsics.height = self.width, height
        intrinsics.fx = intrinsics.fy = self.width
        intrinsics.ppx, intrinsics.ppy = self.width / 2, height / 2

        stream = rs.video_stream()
        stream.type, stream.uid, stream.fmt = kind, int(kind), layout
        stream.width, stream.height, stream.bpp = self.width, height, pixel_bytes
        stream.fps, stream.intrinsics = options.fps, intrinsics

        self.sensor = device.add_sensor(name)
        self.profile = self.sensor.add_video_stream(stream).as_video_stream_profile()

    def send(self, number, milliseconds, pixels):
        frame = rs.software_video_frame()
        frame.bpp, frame.stride = self.pixel_bytes, self.width * self.pixel_bytes
        frame.pixels, frame.profile = pixels, self.profile
        frame.frame_number, frame.timestamp = number, milliseconds
        frame.domain = rs.timestamp_domain.hardware_clock
        self.sensor.on_video_frame(frame)


def record(path: Path, options: argparse.Namespace) -> None:
    numbers = options.numbers or range(1, options.frames + 1)
    depth_frames = options.depth_frames
    if depth_frames is None:
        depth_frames = len(numbers)

    device = rs.software_device()
    device.register_info(rs.camera_info.name, "Synthetic D435")
    device.register_info(rs.camera_info.serial_number, options.serial)
    device.register_info(rs.camera_info.firmware_version, "5.16.0.1")
    device.register_info(rs.camera_info.usb_type_descriptor, options.usb)

    layout, channels = getattr(rs.format, options.format), len(options.format) - 1
    colour = Stream(device, "RGB Camera", rs.stream.color, layout, channels, options)
    for option, (low, high, default) in CONTROLS.items():
        span = rs.option_range()
        span.min, span.max, span.default, span.step = low, high, default, 1
        colour.sensor.add_option(option, span, True)

    streams = [colour]
    if depth_frames:
        depth = Stream(device, "Stereo", rs.stream.depth, rs.format.z16, 2, options)
        unit = 0.001 / options.depth_steps_per_mm
        depth.sensor.add_read_only_option(rs.option.depth_units, unit)
        streams.append(depth)

    recorder = rs.recorder(str(path), device)
    sensors = recorder.query_sensors()
    for sensor, stream in zip(sensors, streams, strict=True):
        sensor.open(stream.profile)
        sensor.start(lambda frame: None)

    due = time.monotonic()
    for place, n in enumerate(numbers):
        milliseconds = 1000 * (place + 1) / options.fps
        colour.send(n, milliseconds, colour_pixels(n, *options.size, options.format))
        if place < depth_frames:
            pixels = depth_pixels(n, *options.size, options.depth_steps_per_mm)
            depth.send(n, milliseconds, pixels)

        # Catching up after a delay would record a burst, which playback thins out.
        due = max(due, time.monotonic() - 0.5 / options.fps) + 1 / options.fps
        time.sleep(max(0, due - time.monotonic()))

    for sensor in sensors:
        sensor.stop()
        sensor.close()


def main() -> None:
    options = arguments()
    partial = options.out.with_name(f".{options.out.name}.partial.bag")
    # The recorder completes its file when it is destroyed, as `record` returns.
    record(partial, options)
    partial.replace(options.out)


if __name__ == "__main__":
    main()
