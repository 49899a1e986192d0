"""Time Sandline on a terminal beside a bare raw one, interleaved in one run."""

import asyncio
import os
import statistics
import time

import sandline
from sandline_daytona_pty._local import open_terminal
from tests.support import daytona

SIZE = 32 << 20
ROUND_TRIP = 0.05
_SEND = f"head -c {SIZE} /dev/zero"
_TAKE = f"head -c {SIZE} >/dev/null"


async def seconds(work):
    started = time.perf_counter()
    await work
    return time.perf_counter() - started


async def bare(script, data, expected):
    """Only the transfer is timed, and not the terminal's start."""

    async def transfer():
        await terminal.write(b"\n" + data)
        received = 0
        while received <= expected:
            received += len(await terminal.read())

    script = f"stty raw -echo -iexten; echo; read go; {script}; echo; read stay"
    async with open_terminal(["sh", "-c", script], os.environ) as terminal:
        await terminal.read()
        return await seconds(transfer())


async def throughput(rounds=5):
    directions = {"output": (_SEND, b"", SIZE), "input": (_TAKE, bytes(SIZE), 0)}
    async with sandline.connect("pty:") as box:
        for name, (script, data, expected) in directions.items():
            ours, theirs = [], []
            for _ in range(rounds):
                ours.append(await seconds(box.run(script, input=data, check=True)))
                theirs.append(await bare(script, data, expected))
            framed, raw = (SIZE / statistics.median(times) / 1e6 for times in (ours, theirs))
            print(
                f"terminal {name}: {framed:.0f} MB/s; bare raw PTY {raw:.0f} MB/s; "
                f"ratio {framed / raw:.2f}"
            )


async def short_command(service, api, rounds=30):
    async with sandline.connect(service.target(api)) as box:
        times = [await seconds(box.run(["/bin/echo"], check=True)) for _ in range(rounds)]
    median = statistics.median(times)
    print(
        f"short command, Daytona {api} stand-in, {ROUND_TRIP * 1000:.0f} ms round trip: "
        f"{median * 1000:.1f} ms; {median / ROUND_TRIP:.2f} round trips"
    )


def main():
    asyncio.run(throughput())
    with daytona.stand_in() as service, service.link(ROUND_TRIP):
        for api in ("v2", "v0"):
            asyncio.run(short_command(service, api))


if __name__ == "__main__":
    main()
