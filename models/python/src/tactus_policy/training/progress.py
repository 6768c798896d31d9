"""Shows a run's progress: a bar on a terminal, and lines that suit a log."""

import sys
import time
from collections import deque
from collections.abc import Iterable
from statistics import fmean
from typing import Self

from tqdm import tqdm

# Losses are averaged over this many steps, and reported this often or once a minute.
REPORT_STEPS = 100
REPORT_SECONDS = 60.0


def means(recent: Iterable[dict[str, float]]) -> dict[str, float]:
    rows = list(recent)
    return {name: fmean(row[name] for row in rows) for name in rows[-1]}


class Progress:
    def __init__(
        self, done: int, steps: int, recent: Iterable[dict[str, float]], quiet: bool
    ) -> None:
        self.first, self.steps, self.quiet = done, steps, quiet
        self.recent = deque(recent, maxlen=REPORT_STEPS)
        self.started = self.reported = time.monotonic()
        self.bar = tqdm(
            desc="training",
            initial=done,
            total=steps,
            unit="step",
            disable=quiet or None,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.bar.close()

    def show(self, step: int) -> None:
        """Once the step's losses are in `recent`."""
        self.bar.update()

        now = time.monotonic()
        due = step % REPORT_STEPS == 0 or now - self.reported >= REPORT_SECONDS
        if due or step in (self.first + 1, self.steps):
            self.reported = now
            each = (now - self.started) / (step - self.first)
            left = tqdm.format_interval(each * (self.steps - step))
            shown = [f"{k} loss {v:.4f}" for k, v in means(self.recent).items()]
            self.say(
                f"step {step} of {self.steps}: {', '.join(shown)}; "
                f"{each:.2f} s a step, {left} left"
            )

    def say(self, line: str) -> None:
        if not self.quiet:
            tqdm.write(line, sys.stderr)
