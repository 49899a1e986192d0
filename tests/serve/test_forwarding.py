"""`ssh -L` into the served sandbox."""

import asyncssh
import pytest

import sandline
from tests.support.programs import need
from tests.support.serve import run, serving, succeed


@pytest.fixture
async def box():
    """An offline sandbox with a server that answers in capitals."""
    need("bwrap")
    program = """
import socket
server = socket.create_server(("127.0.0.1", 8000))
print(flush=True)
while connection := server.accept()[0]:
    with connection, connection.makefile("rb") as request:
        connection.sendall(request.read().upper())
"""
    async with (
        sandline.connect("namespace:") as opened,
        opened.spawn(["python3", "-c", program]) as p,
    ):
        await p.stdout.readline()
        yield opened


async def test_stock_ssh_reaches_the_sandboxs_loopback_and_nothing_else(box, keys):
    async with serving(box, keys, allow_forwarding=True) as served:
        assert await succeed(served.ssh(flags=["-W", "localhost:8000"]), b"half") == b"HALF"
        assert (await run(served.ssh(flags=["-W", "127.0.0.2:8000"]))).returncode == 255
        # This port is the server's own, on the host's loopback.
        assert (await run(served.ssh(flags=["-W", f"localhost:{served.port}"]))).stdout == b""


@pytest.mark.parametrize("option", ["", "restrict", "no-port-forwarding"])
async def test_it_is_refused_unless_the_server_and_the_key_allow_it(box, keys, option):
    async with serving(box, keys, allow_forwarding=bool(option)) as served:
        listed = keys / "authorized_keys"
        listed.write_text(f"{option} {listed.read_text()}")
        async with served.connect() as client:
            with pytest.raises(asyncssh.ChannelOpenError, match="does not allow"):
                await client.open_connection("localhost", 8000)
