"""A ping waits behind a frame of input, so frames must suit the link's speed."""

import asyncio
import re

import pytest

from sandline.plugin import Pipe, cancel
from sandline_daytona_pty._framed_shell import FramedShell
from sandline_daytona_pty._framing import Framing


class Acknowledging:
    def __init__(self, delay):
        self.sizes = asyncio.Queue()
        self._delay, self._output, self._number = delay, Pipe(), 0

    async def read(self):
        return await self._output.read(1000)

    async def write(self, data):
        if frame := re.search(rb"input [0-9]+ ([0-9]+)", data):
            self.sizes.put_nowait(int(frame[1]))
            await asyncio.sleep(self._delay)
            self._output.feed(b"\xf5nonceA%d |A%d ;" % (self._number, self._number))
            self._number += 1


@pytest.mark.parametrize(
    ("keepalive", "delay", "writes", "kibs"),
    [
        (0.2, 0.11, [2048], [32, 16, 8, 4, 4]),
        (3600, 0, [2048], [32, 64, 128, 256, 512, 512]),
        (3600, 0, [1, 1, 2048], [1, 1, 32]),
        (None, 0, [2048], [512]),
    ],
    ids=["slow", "fast", "crumbs prove nothing", "no link"],
)
async def test_frames_of_input_follow_the_links_speed(keepalive, delay, writes, kibs):
    terminal, sizes = Acknowledging(delay), []
    shell = FramedShell(terminal, Framing("nonce"))
    tasks = [asyncio.create_task(shell.run(keepalive))]
    try:
        for kib in kibs:
            if len(sizes) < len(writes):
                tasks.append(asyncio.create_task(shell.write(bytes(writes[len(sizes)] << 10))))
            sizes.append(await terminal.sizes.get() >> 10)
            assert sizes[-1] == kib, sizes
    finally:
        for task in reversed(tasks):
            await cancel(task)
