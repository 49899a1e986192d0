"""What forwarded ports promise beyond the contract, and `-L` and `-R`."""

import asyncio
import hashlib
import socket
import struct
import subprocess
import threading
from contextlib import AsyncExitStack, suppress

import pytest

import sandline
from sandline.plugin import together
from tests.support.plugins import SANDLINE, assert_one_line, sandline_cli
from tests.support.programs import need
from tests.support.sshd import free_port

# Prints its port, and then answers each connection with the digest of what it was sent.
DIGESTS = """
import hashlib, socket, sys
server = socket.create_server((sys.argv[1], 8000), family=socket.getaddrinfo(sys.argv[1], 0)[0][0])
print(flush=True)
while connection := server.accept()[0]:
    with connection, connection.makefile("rb") as request:
        connection.sendall(hashlib.sha256(request.read()).digest())
"""


@pytest.fixture(autouse=True)
def _bubblewrap():
    need("bwrap")


async def ask(port, *pieces, between=lambda: None):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        for piece in pieces:
            writer.write(piece)
            await writer.drain()
            between()
        writer.write_eof()
        assert await reader.read() == hashlib.sha256(b"".join(pieces)).digest()
    finally:
        writer.transport.abort()


async def test_a_server_that_took_localhost_for_ipv6_is_reached():
    async with (
        sandline.connect("namespace:") as box,
        box.spawn(["python3", "-c", DIGESTS, "::1"]) as p,
    ):
        if not await p.stdout.readline():
            pytest.skip("this machine has no IPv6")
        async with box.forward_local(8000) as port:
            await ask(port, b"six")


@pytest.mark.slow
async def test_64_mib_pass_through_via_and_through_outages(server, proxy):
    via = server.target("dash", port=proxy.port) + "&resume=60"
    async with (
        sandline.connect("namespace:", via=via) as box,
        box.spawn(["python3", "-c", DIGESTS, "127.0.0.1"]) as process,
        box.forward_local(8000) as port,
    ):
        await process.stdout.readline()
        await ask(port, *[bytes([n]) * (16 << 20) for n in range(4)], between=proxy.cut)


async def test_a_lost_link_resets_connections_and_the_block_says_so(server, proxy):
    async with sandline.connect(server.target("dash", port=proxy.port)) as box:
        closed_early = pytest.raises(sandline.ConnectionLost, match="closed early")
        with socket.create_server(("127.0.0.1", 0)) as idle, closed_early:
            async with (
                box.forward_remote(idle.getsockname()[1]) as inside,
                box.forward_local(inside) as port,
            ):
                with pytest.raises(ConnectionError):
                    await ask(port, b"x", between=proxy.cut)


async def test_a_reset_during_an_upload_is_no_end_of_file():
    def answer_and_reset(server):
        with server.accept()[0] as connection:
            connection.recv(1)
            connection.sendall(b"partial")
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            is_stalled.wait(20)

    def upload(port):
        with socket.create_connection(("127.0.0.1", port), timeout=0.5) as connection:
            with suppress(TimeoutError):
                connection.sendall(bytes(64 << 20))
            is_stalled.set()
            connection.settimeout(20)
            while connection.recv(100):
                pass

    is_stalled = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as server:
        async with sandline.connect() as box, box.forward_local(server.getsockname()[1]) as port:
            with pytest.raises(ConnectionResetError):
                await together(
                    asyncio.to_thread(answer_and_reset, server), asyncio.to_thread(upload, port)
                )


async def test_only_the_named_port_of_the_host_is_open():
    probe = "import socket, sys; print(socket.socket().connect_ex(('127.0.0.1', int(sys.argv[1]))))"
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as other,
    ):
        named, unnamed = (server.getsockname()[1] for server in (one, other))
        async with (
            sandline.connect("namespace:") as box,
            box.forward_remote(named, remote_port=named),
        ):
            results = [await box.run(["python3", "-c", probe, str(n)]) for n in (named, unnamed)]
    assert [result.stdout == b"0\n" for result in results] == [True, False]


@pytest.mark.parametrize("side", ["local", "remote"])
async def test_a_port_that_is_taken_is_named(side):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        async with sandline.connect() as box:
            forward, port = getattr(box, f"forward_{side}"), taken.getsockname()[1]
            with pytest.raises(sandline.InvalidRequest, match=f"{port} .*in use"):
                async with forward(80, **{f"{side}_port": port}):
                    pass


def test_the_command_line_forwards_both_ways():
    here, script = free_port(), "import socket; a = socket.create_server(('127.0.0.1', 8000)); "
    script += "print(flush=True); b = socket.create_connection(('127.0.0.1', 9000)); "
    script += "b.sendall(a.accept()[0].recv(9)); b.shutdown(socket.SHUT_WR); b.recv(1)"
    with socket.create_server(("127.0.0.1", 0)) as server:
        flags = [f"-L{here}:localhost:8000", f"-R9000:{server.getsockname()[1]}"]
        command = [SANDLINE, "run", "--on=namespace:", *flags, "python3", "-c", script]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stdin=subprocess.PIPE) as cli:
            script_is_up = cli.stdout.readline()
            with (
                socket.create_connection(("127.0.0.1", here)) as inward,
                server.accept()[0] as outward,
            ):
                inward.sendall(b"round")
                assert (script_is_up, outward.recv(9)) == (b"\n", b"round")
    assert cli.returncode == 0


@pytest.mark.parametrize("flag", ["-L0", "-R70000", "-L80:example.com:80", "-Lhttp"])
def test_a_bad_flag_gets_one_line(flag):
    assert_one_line(sandline_cli("run", flag, "true"), "8080:8000")


async def test_a_connection_takes_only_two_of_the_sandboxs_descriptors():
    """The contract's 200 go there and back, and must fit in the usual limit of 1,024."""
    async with AsyncExitStack() as stack:
        stack.push_async_callback(asyncio.sleep, 0)  # in which the sockets close

        def greet(reader, writer):
            stack.callback(writer.close)
            writer.write(b".")

        server = await asyncio.start_server(greet, "127.0.0.1")
        stack.callback(server.close)
        box = await stack.enter_async_context(sandline.connect("exec:?command=prlimit -n512"))
        forwarding = box.forward_local(server.sockets[0].getsockname()[1])
        port = await stack.enter_async_context(forwarding)
        for _ in range(200):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            stack.callback(writer.close)
            assert await reader.read(1) == b"."
