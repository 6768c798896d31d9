"""flood.py ENDPOINT put|get NAME...: sends to these keys of the robot `sim`, as fast as it can."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "python"))
from conftest import connect

session = connect(sys.argv[1])
while True:
    for key in (f"tactus/sim/{name}" for name in sys.argv[3:]):
        if sys.argv[2] == "put":
            session.put(key, " " * 100)
        else:
            session.get(key, timeout=0.1)
