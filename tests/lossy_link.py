"""A cable between two TAP devices that delays every frame and loses some. Few kernels have netem.

python lossy_link.py FIRST SECOND SECONDS LOSS
"""

import fcntl
import os
import random
import select
import struct
import sys
import time
from collections import deque
from contextlib import suppress

TUNSETIFF, TAP_WITHOUT_HEADER = 0x400454CA, 0x1002


def tap(name):
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH", name.encode(), TAP_WITHOUT_HEADER))
    return device


def main(first, second, delay, loss):
    ends, under_way, rng, lost = (tap(first), tap(second)), deque(), random.Random(first), 0
    print("ready", flush=True)
    while True:
        pause = max(0, under_way[0][0] - time.monotonic()) if under_way else None
        for end in select.select(ends, [], [], pause)[0]:
            frame = os.read(end, 1 << 16)
            if rng.random() < float(loss):
                print("lost", lost := lost + 1, flush=True)
            else:
                under_way.append((time.monotonic() + float(delay), ends[end == ends[0]], frame))
        while under_way and under_way[0][0] <= time.monotonic():
            with suppress(OSError):  # that end is not up yet
                os.write(*under_way.popleft()[1:])


if __name__ == "__main__":
    main(*sys.argv[1:])
