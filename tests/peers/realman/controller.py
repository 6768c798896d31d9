"""The stand-in's side of the JSON protocol: replies to commands, and the pushed state."""

import ipaddress
import json
from collections import Counter, deque

from machine import RANGES, Arm, Gripper

MODBUS = {
    3: {"write_registers", "write_single_register", "read_multiple_holding_registers"},
    4: {"write_modbus_rtu_registers", "read_modbus_rtu_holding_registers"},
}
MODBUS_MODE = {3: "set_modbus_mode", 4: "set_tool_rs485_mode"}
STOPS = {"set_arm_stop", "set_arm_slow_stop"}

# What Realman's SDK asks for when it connects.
CONSTANT = {
    "get_current_work_frame": {
        "state": "current_work_frame",
        "frame_name": "World",
        "pose": [0] * 6,
    },
    "get_current_tool_frame": {
        "state": "current_tool_frame",
        "tool_name": "Arm_Tip",
        "pose": [0] * 6,
        "payload": 0,
        "position": [0] * 3,
    },
    "get_install_pose": {"state": "install_pose", "pose": [0] * 3},
    "get_joint_min_pos": {"state": "joint_min_pos", "min_pos": [-r for r in RANGES]},
    "get_joint_max_pos": {"state": "joint_max_pos", "max_pos": RANGES},
    "get_joint_max_acc": {"state": "joint_max_acc", "joint_acc": [100_000] * 6},
    "get_joint_max_speed": {
        "state": "joint_max_speed",
        "joint_speed": [30_000] * 2 + [37_500] * 4,
    },
    "get_DH_data": {
        "command": "get_DH_data",
        **{f"joint_{joint}": [0] * 4 for joint in range(1, 7)},
    },
}


class Controller:
    def __init__(self, options):
        self.options = options
        self.generation = options.generation
        self.arm = Arm([round(d * 1000) for d in options.pose], 1 / options.rate_hz)
        self.gripper = Gripper(options.gripper_position_register)
        self.push = {"enable": False, "cycle": 1, "port": 8089, "ip": "127.0.0.1"}
        self.modbus = "on"
        self.modbus_ready = False
        self.tool_voltage_type = None

        self.violations = []
        self.counts = Counter()
        self.received = deque(maxlen=100_000)
        self.last_motion = None
        self.pushes = 0

    def handle(self, line):
        """The reply to one line: an object, None if there is none, or "hang"."""
        self.received.append(line.decode(errors="replace"))
        try:
            if not line.endswith(b"\r\n"):
                raise ValueError("a line must end with CR LF")
            request = json.loads(line)
            name = request["command"]
            self.counts[name] += 1
            if name == "movej_canfd" or name in STOPS:
                self.last_motion = name
            return self.answer(name, request)
        except (ValueError, KeyError, TypeError) as error:
            self.object_to(f"{line[:200]!r}: {error!r}")
            return None

    def object_to(self, problem):
        if problem:
            self.violations.append(problem)
        return not problem

    def answer(self, name, request):
        arm = self.arm
        if name in CONSTANT:
            return CONSTANT[name]
        if name in MODBUS.get(self.generation, ()):
            return self.on_modbus(name, request)
        if name == MODBUS_MODE.get(self.generation):
            on_tool_port = request.get("port") == 1 or request.get("mode") == 0
            self.modbus_ready = on_tool_port and request["baudrate"] == 115_200
            return {"command": name, "set_state": True}
        if name in STOPS:
            arm.place(arm.angles())
            return {"command": name, name.removeprefix("set_"): True}

        match name:
            case "movej_canfd":
                self.object_to(arm.follow(request["joint"]))
                return None
            case "get_arm_software_info":
                return self.software_info()
            case "get_joint_degree":
                return {"state": "joint_degree", "joint": arm.angles()}
            case "get_current_arm_state":
                state = {"joint": arm.angles(), "pose": [0] * 6, **self.errors()}
                return {"state": "current_arm_state", "arm_state": state}
            case "get_arm_current_trajectory":
                state = {"state": "arm_current_trajectory", "type": "none"}
                return {**state, "data": arm.angles()}
            case "get_realtime_push":
                fixed = {"force_coordinate": 0, "custom": {"joint_speed": False}}
                return {"command": name, **self.push, **fixed}
            case "set_realtime_push":
                if not ipaddress.IPv4Address(request["ip"]).is_loopback:
                    raise ValueError("the stand-in pushes only to loopback")
                self.push = {key: request[key] for key in self.push}
                return {"command": name, "state": True}
            case "clear_system_err":
                arm.system_error = 0
                return {"command": name, "clear_state": True}
            case "set_joint_clear_err":
                arm.joint_errors[range(1, 7).index(request["joint_clear_err"])] = 0
                return {"command": name, "joint_clear_err": True}
            case "set_tool_voltage":
                self.tool_voltage_type = request["voltage_type"]
                return {"command": name, "state": True}
        raise ValueError(f"generation {self.generation} has no such command")

    def software_info(self):
        part = {"build_time": "2025-01-01 00:00:00", "version": "V1.7.1"}
        part["commit_id"] = "0"
        info = {
            "command": "arm_software_info",
            "algorithm_info": {"version": "1.5.5"},
            "ctrl_info": part,
        }
        if self.generation == 3:
            info |= {"dynamic_info": {"model_version": "2"}, "plan_info": part}
        else:
            info |= {"communication_info": part, "program_info": part}
            info["robot_controller_version"] = f"{self.generation}.0"

        usual = "RM65-BI" if self.generation == 3 else "RM65-B"
        return {**info, "Product_version": self.options.product or usual}

    def on_modbus(self, name, request):
        if self.modbus == "hang":
            return "hang"
        on_tool_port = request["port" if self.generation == 3 else "type"] == 1
        addressed = on_tool_port and request["device"] == 1
        heard = self.modbus == "on" and self.modbus_ready and addressed

        if name.startswith("read"):
            if self.generation == 3 and not 2 < request["num"] < 13:
                raise ValueError("num must be 3 to 12")
            data = heard and self.gripper.read(request["address"], request["num"])
            if not data:
                return {"command": name, "read_state": False}
            if self.generation == 3:
                octets = [octet for word in data for octet in divmod(word, 256)]
                data = [octet - 256 * (octet > 127) for octet in octets]
            return {"command": name, "data": data}

        words = request["data"]
        if name == "write_single_register":
            words = [words]
        elif name == "write_registers":
            pairs = zip(words[::2], words[1::2], strict=True)
            words = [high << 8 | low for high, low in pairs]
        done = heard and self.object_to(self.gripper.write(request["address"], words))
        return {"command": name, "write_state": done}

    def errors(self):
        code = self.arm.system_error
        return {
            "list": {"err": [code]},
            "single": {"err": code},
            "fields": {"arm_err": code, "sys_err": 0}
            if code < 0x5000
            else {"arm_err": 0, "sys_err": code},
        }[self.options.errors]

    def state(self):
        self.arm.error_pushed = True
        self.pushes += 1
        return {
            "state": "realtime_arm_joint_state",
            **self.errors(),
            "joint_status": {
                "joint_position": self.arm.angles(),
                "joint_en_flag": self.arm.enabled,
                "joint_err_code": self.arm.joint_errors,
                "joint_current": [0] * 6,
                "joint_temperature": [35_000] * 6,
                "joint_voltage": [24_000] * 6,
            },
        }

    def report(self):
        return {
            "joints_deg": [angle / 1000 for angle in self.arm.angles()],
            "frames": self.counts["movej_canfd"],
            "stops": sum(self.counts[name] for name in STOPS),
            "last_motion": self.last_motion,
            "counts": self.counts,
            "violation_count": len(self.violations),
            "violations": self.violations[:10],
            "system_error": self.arm.system_error,
            "pushes": self.pushes,
            "state_port": self.push["port"],
            "tool_voltage_type": self.tool_voltage_type,
            "gripper_mm": 90 - self.gripper.position / 100,
            "gripper_target_mm": 90 - self.gripper.target / 100,
            "gripper_writes": self.gripper.writes,
            "gripping": self.gripper.gripping(),
        }
