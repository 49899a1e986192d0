"""Time Sandline beside its peers, interleaved in one run against the same server."""

import asyncio
import statistics
import time

import asyncssh

import sandline
from benchmarks import terminal
from sandline_contract import FaultProxy
from tests.support import sshd


async def medians(contenders, rounds):
    times = {name: [] for name in contenders}
    for round_number in range(-3, rounds):
        for name, work in contenders.items():
            started = time.perf_counter()
            await work()
            if round_number >= 0:
                times[name].append(time.perf_counter() - started)
    return {name: statistics.median(values) for name, values in times.items()}


async def short_command(server, port, rounds):
    async with (
        sandline.connect(server.target(port=port)) as box,
        asyncssh.connect(
            "127.0.0.1",
            port,
            username="bash",
            client_keys=[server.identity],
            known_hosts=str(server.directory / "known_hosts"),
            config=None,
        ) as plain,
    ):
        contenders = {
            "sandline": lambda: box.run(["/bin/echo"], check=True),
            "asyncssh": lambda: plain.run("/bin/echo", check=True),
        }
        return await medians(contenders, rounds)


with sshd.openssh() as server, FaultProxy(server.port, round_trip=0.05) as proxy:
    for link, port, rounds in (("50 ms", proxy.port, 40), ("loopback", server.port, 300)):
        ours, theirs = asyncio.run(short_command(server, port, rounds)).values()
        print(
            f"short command, {link}: {ours * 1000:.1f} ms; "
            f"plain asyncssh {theirs * 1000:.1f} ms; ratio {ours / theirs:.2f}"
        )
terminal.main()
