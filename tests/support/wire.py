"""wire.py ADDRESS FD: one end of a cable between two network namespaces, run inside one.

It makes an interface with that address, and passes its packets to the socket FD, at whose other
end is the same program. Each line of input is `DELAY_S LOSS` for the packets that leave.
"""

import fcntl
import os
import random
import select
import struct
import subprocess
import sys
import time
from collections import deque

TUNSETIFF, IFF_TUN_NO_PI = 0x400454CA, 0x1001

address, peer = sys.argv[1], int(sys.argv[2])
device = os.open("/dev/net/tun", os.O_RDWR)
fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", b"wire", IFF_TUN_NO_PI))
for words in (
    f"address add {address}/24 dev wire",
    "link set wire up",
    "link set lo up",
):
    subprocess.run(["ip", *words.split()], check=True)
print("ready", flush=True)

delay, loss, dice, in_flight = 0, 0, random.Random(address), deque()
while True:
    wait = max(0, in_flight[0][0] - time.monotonic()) if in_flight else None
    readable, _, _ = select.select([sys.stdin, device, peer], [], [], wait)
    if sys.stdin in readable:
        if not (line := sys.stdin.readline()):
            break
        delay, loss = map(float, line.split())
        print("ready", flush=True)
    if (
        device in readable
        and (packet := os.read(device, 65536))
        and dice.random() >= loss
    ):
        in_flight.append((time.monotonic() + delay, packet))
    if peer in readable:
        if not (packet := os.read(peer, 65536)):
            break
        os.write(device, packet)
    while in_flight and in_flight[0][0] <= time.monotonic():
        os.write(peer, in_flight.popleft()[1])
