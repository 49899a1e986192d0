"""Sessions and forwarded ports."""

import asyncio
import socket

from benchmarks.measure import Row, expect
from tests.support.sshd import free_port

SIZE = 256 << 20
_SERVER = f"""
import socket
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
while connection := server.accept()[0]:
    with connection:
        for _ in range({SIZE >> 20}):
            connection.sendall(bytes(1 << 20))
"""


async def _session(peers, place, rounds, calls):
    async with peers.box.session() as shell:
        contenders = {
            "sandline": lambda: shell.run("/bin/echo", check=True),
            "box.run": lambda: peers.box.run("/bin/echo", check=True),
        }
        return await Row(f"a session's command, {place}", 1.2).race(contenders, rounds, calls=calls)


async def session_far(far):
    return await _session(far, "50 ms", 3, 10)


async def session_near(near):
    return await _session(near, "loopback", 20, 50)


def _fetch(port):
    size, buffer = 0, bytearray(1 << 20)
    with socket.create_connection(("127.0.0.1", port)) as connection:
        while received := connection.recv_into(buffer):
            size += received
    return size


async def forwarding_near(near):
    """The goal is 0.6 of the peer's speed."""
    async with near.box.spawn(["python3", "-c", _SERVER]) as server:
        port, theirs = int(await server.stdout.readline()), free_port()
        await near.control("forward", f"-L{theirs}:127.0.0.1:{port}")
        async with near.box.forward_local(port) as ours:
            contenders = {
                "sandline": lambda: asyncio.to_thread(_fetch, ours),
                "ssh -L": lambda: asyncio.to_thread(_fetch, theirs),
            }
            row = Row("256 MiB through a forwarded port, loopback", 1.67)
            return await row.race(contenders, 5, between=expect(SIZE))
