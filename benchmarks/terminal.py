"""Sandline on a terminal, beside a bare raw one."""

import asyncio
import os

import sandline
from benchmarks.measure import Row, expect
from sandline_daytona_pty._local import open_terminal
from tests.support import daytona

SIZE = 32 << 20


async def _throughput(work, script, data, expected):
    # The bare terminal is opened once, as the sandbox is. Each newline starts a transfer.
    repeat = f"stty raw -echo -iexten; echo; while read go; do {script}; echo; done"
    async with (
        sandline.connect("pty:") as box,
        open_terminal(["sh", "-c", repeat], os.environ) as terminal,
    ):
        await terminal.read()

        async def ours():
            return len((await box.run(script, input=data, check=True)).stdout)

        async def bare():
            await terminal.write(b"\n" + data)
            received = 0
            while received <= expected:
                received += len(await terminal.read())
            return received - 1

        contenders = {"sandline": ours, "a bare raw PTY": bare}
        return await Row(work, 1.5).race(contenders, 7, between=expect(expected))


async def terminal_output():
    return await _throughput("32 MiB of output on pty:", f"head -c {SIZE} /dev/zero", b"", SIZE)


async def terminal_input():
    script = f"head -c {SIZE} >/dev/null"
    return await _throughput("32 MiB of input on pty:", script, bytes(SIZE), 0)


async def terminal_daytona():
    with daytona.stand_in() as service, service.link(0.05):
        async with sandline.connect(service.target("v2")) as box:
            contenders = {
                "sandline": lambda: box.run(["/bin/echo"], check=True),
                "one round trip": lambda: asyncio.sleep(0.05),
            }
            return await Row("short command, Daytona stand-in, 50 ms").race(contenders, 3, calls=10)
