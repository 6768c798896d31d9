"""Runs the demo policies back to back with random stops and faults, and audits every episode."""

import argparse
import contextlib
import json
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from subprocess import DEVNULL

import numpy as np
from conftest import Lab, until
from hosts import ArmHost, Network, wall_clock
from mcap.reader import make_reader

RATE_HZ = 15
# What the loop may be behind when a stop comes, and the time until the status shows the stop.
BACKLOG_TICKS = 0.5 * RATE_HZ + 2
GROWTH = 1.1


def usage(process):
    folder = Path(f"/proc/{process.pid}")
    pages = int((folder / "statm").read_text().split()[1])
    files, threads = (len(list((folder / name).iterdir())) for name in ("fd", "task"))
    return {
        "memory_mb": round(pages * 4096 / 1e6, 1),
        "files": files,
        "threads": threads,
    }


class Soak:
    def __init__(self, lab, network, seed):
        self.lab, self.network, self.dice = lab, network, random.Random(seed)
        self.events, self.ends, self.totals = Counter(), Counter(), Counter()
        self.problems, self.usages, self.ended_at = [], [], {}

        lab.endpoint = None
        lab.write_rig()
        self.processes = {}
        if network:
            lab.tactus("certify", "--config", "rig.toml", "--arm-host", network.ARM)
            clock = wall_clock(lab.folder, -400 * 86400)
            self.processes["arm"] = ArmHost(
                lab, within=network.arm, environment=clock
            ).process
        lab.launch(within=network.policy if network else ())
        self.processes["run"] = lab.daemon
        lab.session.declare_subscriber("tactus/sim/status", self.note_end)

    def note_end(self, sample):
        if outcome := json.loads(sample.payload.to_bytes())["last_episode"]:
            self.ended_at.setdefault(outcome["episode"], time.time())

    def pause(self, name):
        self.processes[name].send_signal(signal.SIGSTOP)
        time.sleep(self.dice.uniform(0.05, 1))
        self.processes[name].send_signal(signal.SIGCONT)

    def spoil_link(self, seconds, **how):
        self.network.set(**how)
        time.sleep(self.dice.uniform(0.05, seconds))
        self.network.set()

    def troubles(self):
        """Each comes at a random moment of an episode."""
        troubles = {
            "nothing": lambda: None,
            "stop": lambda: self.lab.put("stop"),
            "lost heartbeat": lambda: self.operator.kill(),
            "paused daemon": lambda: self.pause("run"),
        }
        if self.network:
            troubles |= {
                "paused arm host": lambda: self.pause("arm"),
                "lossy link": lambda: self.spoil_link(4, delay_s=0.01, loss=0.03),
                "cut link": lambda: self.spoil_link(3, loss=1),
            }
        return troubles

    def bring_home(self):
        def attempt():
            time.sleep(0.1)
            command = {"idle": "home", "fault": "recover"}.get(
                self.lab.status()["state"]
            )
            answer = command and self.lab.ask(command)
            if not (answer and answer["accepted"]):
                return False
            return (
                self.lab.wait_for(lambda s: s["state"] in ("idle", "fault"))["reason"]
                == "at home"
            )

        until(attempt, self.lab.status)

    def episode(self):
        lab, (name, trouble) = self.lab, self.dice.choice(list(self.troubles().items()))
        self.bring_home()
        if self.dice.random() < 0.05:
            self.events["load"] += 1
            lab.ask(
                "load",
                json.dumps(
                    {"demo": self.dice.choice(["recat-recall", "memoact-recall"])}
                ),
            )
        self.usages.append({name: usage(each) for name, each in self.processes.items()})

        number = lab.status()["episode"] + 1
        self.operator = lab.popen(
            ["start", "--foreground"], stdout=DEVNULL, stderr=DEVNULL
        )
        until(
            lambda: (
                lab.status()["episode"] == number or self.operator.poll() is not None
            )
        )
        if lab.status()["episode"] != number:
            self.events["refused start"] += 1
            return

        time.sleep(self.dice.uniform(0, 9))
        trouble()
        until(lambda: number in self.ended_at, lab.status)
        outcome = lab.status()["last_episode"]
        self.operator.wait()
        self.events[name] += 1
        self.audit(outcome)

    def audit(self, outcome):
        try:
            self.lab.assert_replays(outcome)
        except AssertionError as error:
            self.problems.append(f"{outcome['recording']} does not replay: {error}")

        with Path(outcome["recording"]).open("rb") as file:
            ticks = [
                message for _, _, message in make_reader(file).iter_messages(["/tick"])
            ]
        numbers, instants = (
            [t.sequence for t in ticks],
            np.array([t.log_time for t in ticks]),
        )
        if numbers != list(range(outcome["ticks"])) or any(
            abs(np.diff(instants) - 1e9 / RATE_HZ) > 1
        ):
            self.problems.append(f"{outcome['recording']} has ticks off the beat")

        # By the clock of this script, an episode without a fault ran every tick that was due.
        if ticks and not outcome["fault"]:
            owed = (self.ended_at[outcome["episode"]] - instants[-1] / 1e9) * RATE_HZ
            self.totals["most_ticks_owed"] = max(
                self.totals["most_ticks_owed"], int(owed)
            )
            if owed > BACKLOG_TICKS:
                self.problems.append(
                    f"{outcome['recording']} ends {owed:.0f} ticks early: {outcome['reason']}"
                )

        self.totals.update(
            {key: outcome[key] for key in ("ticks", "overruns", "lost_ticks", "fault")},
            episodes=1,
        )
        self.ends[
            "".join("N" if c.isdigit() else c for c in outcome["reason"][:45]).replace(
                "NN", ""
            )
        ] += 1

    def report(self):
        """Compares the last quarter with the second: the first warms up."""
        quarter, resources = len(self.usages) // 4, {}
        for name in self.processes:
            for key in ("memory_mb", "files", "threads"):
                values = [each[name][key] for each in self.usages]
                early, late = (
                    np.median(values[quarter : 2 * quarter]),
                    np.median(values[-quarter:]),
                )
                resources[f"{name} {key}"] = {
                    "early": early,
                    "late": late,
                    "most": max(values),
                }
                if late > GROWTH * early:
                    self.problems.append(f"{name}: {key} grew from {early} to {late}")
        return {
            **self.totals,
            "events": self.events,
            "ends": self.ends,
            "resources": resources,
            "problems": self.problems,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--two-hosts", action="store_true", help="in network namespaces, over TLS"
    )
    options = parser.parse_args()

    with contextlib.ExitStack() as stack:
        lab = Lab(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        network = stack.enter_context(Network()) if options.two_hosts else None
        stack.callback(lambda: [process.kill() for process in lab.others])
        stack.callback(lab.close)
        soak, end = (
            Soak(lab, network, options.seed),
            time.monotonic() + 60 * options.minutes,
        )
        while time.monotonic() < end or len(soak.usages) < 4:
            soak.episode()
        print(json.dumps(soak.report(), indent=2))
    sys.exit(bool(soak.problems))


if __name__ == "__main__":
    main()
