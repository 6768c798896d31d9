"""Serves franka-sim on HOST, prints `ready`, and ends when its input closes.

Each line of input is an order, and is answered with one line of JSON: what the robot and the
Hand have been sent so far.

    lossy         from now on, lose short runs of states and of commands
    lose N        lose the next N states
    hang up       close the connections to the arm and the Hand
    mode NAME     report a robot mode: Idle, Guiding, UserStopped or Reflex
    begin NAME    report that mode to each new connection
    version N     report a protocol version
    object WIDTH  put an object between the fingers; 0 for none
    late stops    make the Hand finish a command before it takes a stop
    report        change nothing
"""

import contextlib
import ipaddress
import json
import logging
import os
import socket
import sys
import threading
import time

from franka_sim.franka_protocol import RobotMode
from hand import HandServer
from robot import Robot


def obey(order: list[str], robot: Robot, hand: HandServer) -> None:
    match order:
        case ["lossy"]:
            robot.losses.at_random = True
        case ["lose", count]:
            robot.losses.states = int(count)
        case ["hang", "up"]:
            for client in filter(None, [robot.client_socket, hand.client]):
                with contextlib.suppress(OSError):
                    client.shutdown(socket.SHUT_RDWR)
        case ["mode", name]:
            robot.robot_state.set_robot_mode(RobotMode[f"k{name}"])
        case ["begin", name]:
            robot.first_mode = RobotMode[f"k{name}"]
        case ["version", number]:
            robot.library_version = int(number)
        case ["object", width]:
            hand.backend.set_object_width(float(width) or None)
        case ["late", "stops"]:
            hand.late_stops = True
        case ["report"]:
            pass
        case _:
            sys.exit(f"unknown order {order}")


def main() -> None:
    if len(sys.argv) != 2 or not ipaddress.ip_address(sys.argv[1]).is_loopback:
        sys.exit("usage: serve HOST, where HOST is a loopback address")
    logging.basicConfig(level=logging.ERROR)

    robot, hand = Robot(sys.argv[1]), HandServer(sys.argv[1])
    threads = [
        threading.Thread(target=server.run_server, daemon=True)
        for server in (robot, hand)
    ]
    for thread in threads:
        thread.start()
    while not (robot.running and hand.running):
        if not all(thread.is_alive() for thread in threads):
            sys.exit(f"cannot listen on {sys.argv[1]}, ports 1337 and 1338")
        time.sleep(0.01)
    print("ready", flush=True)

    for line in sys.stdin:
        obey(line.split(), robot, hand)
        print(json.dumps(robot.report() | hand.report()), flush=True)

    # The servers' threads are in the middle of their loops.
    os._exit(0)


if __name__ == "__main__":
    main()
