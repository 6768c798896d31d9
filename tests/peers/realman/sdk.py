"""Runs Realman's SDK as an oracle. It reads one JSON value, and prints one on its last line.

sdk.py kinematics     poses in degrees -> flange poses [x, y, z, qw, qx, qy, qz]
sdk.py calls PORT     calls [name, arguments...] on the stand-in at 127.0.0.1 -> their results
"""

import importlib
import json
import os
import sys
import threading
from pathlib import Path

SDK = Path(__file__).resolve().parents[3] / "target/peers/realman/sdk"
LOOPBACK = "127.0.0.1"


def kinematics(rm, poses):
    model = rm.rm_robot_arm_model_e.RM_MODEL_RM_65_E
    algo = rm.Algo(model, rm.rm_force_type_e.RM_MODEL_RM_B_E)
    return [algo.rm_algo_forward_kinematics(pose, 0) for pose in poses]


def calls(rm, port, wanted):
    # The mode with three threads would listen for UDP on every interface.
    arm = rm.RoboticArm(rm.rm_thread_mode_e.RM_DUAL_MODE_E)
    if arm.rm_create_robot_arm(LOOPBACK, port).id < 1:
        sys.exit("the SDK did not connect")

    def call(name, *arguments):
        if name == "rm_set_realtime_push":
            custom = rm.rm_udp_custom_config_t()
            config = rm.rm_realtime_push_config_t(
                1, True, arguments[0], -1, LOOPBACK, custom
            )
            # It sends its command, but may never return.
            sender = threading.Thread(
                target=arm.rm_set_realtime_push, args=[config], daemon=True
            )
            sender.start()
            return sender.join(1)

        # An object {"struct": [fields]} stands for one of the SDK's parameter structs.
        def build(argument):
            if not isinstance(argument, dict):
                return argument
            [(struct, fields)] = argument.items()
            return getattr(rm, struct)(*fields)

        return getattr(arm, name)(*map(build, arguments))

    return [call(*entry) for entry in wanted]


def main():
    if not SDK.exists():
        sys.exit("Realman's SDK is missing; run tests/peers/realman/setup")
    sys.path.insert(0, str(SDK))
    rm = importlib.import_module("Robotic_Arm.rm_robot_interface")

    given = json.load(sys.stdin)
    match sys.argv[1:]:
        case ["kinematics"]:
            result = kinematics(rm, given)
        case ["calls", port]:
            result = calls(rm, int(port), given)
        case _:
            sys.exit(__doc__)

    print("\n" + json.dumps(result), flush=True)
    # The SDK's own shutdown hangs.
    os._exit(0)


if __name__ == "__main__":
    main()
