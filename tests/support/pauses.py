"""Prints a line whenever a core keeps a sleeping thread waiting for a third of a second.

A virtual machine may do that. The daemon then rightly ends its episode, so a test on the real
clock that failed meanwhile has shown nothing.
"""

import os
import threading
import time

PAUSE_S = 0.3


def watch(core):
    os.sched_setaffinity(0, [core])
    while True:
        before = time.monotonic()
        time.sleep(0.02)
        if (gap := time.monotonic() - before) > PAUSE_S:
            print(f"{time.strftime('%T')}: core {core} paused {gap:.2f} s", flush=True)


for core in os.sched_getaffinity(0):
    threading.Thread(target=watch, args=[core]).start()
