"""N1: forwarded ports.

The tests go in through one port and back out through another, so the sandbox needs no server.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import pytest

import sandline
from sandline.plugin import cancel, together
from sandline_contract._data import MIB, random_bytes
from sandline_contract._rig import Rig, assert_same, contract_test, eventually

_Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]
_Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]
_LISTENING = "0A"


@asynccontextmanager
async def _there_and_back(rig: Rig, handle: _Handler) -> AsyncIterator[int]:
    """Yield a local port that reaches `handle` by way of the sandbox."""
    rig.need("ports")
    tasks = []

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(ConnectionError):
                await handle(reader, writer)
                writer.close()
                await writer.wait_closed()
        finally:
            writer.transport.abort()

    server = await asyncio.start_server(
        lambda *stream: tasks.append(asyncio.create_task(serve(*stream))), "127.0.0.1", backlog=500
    )
    try:
        async with (
            rig.box.forward_remote(server.sockets[0].getsockname()[1]) as inside,
            rig.box.forward_local(inside) as port,
        ):
            yield port
    finally:
        server.close()
        await cancel(*tasks)


@asynccontextmanager
async def _connected(port: int) -> AsyncIterator[_Stream]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


async def _reverse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Replies only after the client's end-of-file."""
    writer.write((await reader.read())[::-1])


async def _exchange(port: int, data: bytes) -> None:
    async with _connected(port) as (reader, writer):
        writer.write(data)
        writer.write_eof()
        assert_same(await reader.read(), data[::-1])


async def _addresses(rig: Rig, port: int) -> list[str]:
    rows = map(str.split, (await rig.sh("cat /proc/net/tcp /proc/net/tcp6; true")).splitlines())
    return [row[1][:-5] for row in rows if row[3] == _LISTENING and row[1].endswith(f":{port:04X}")]


class Ports:
    @contract_test
    async def test_N1_bytes_are_exact_and_a_half_close_is_passed_on(self, rig: Rig) -> None:
        async with _there_and_back(rig, _reverse) as port:
            for size in (0, 1, 16 * MIB):
                await _exchange(port, random_bytes(size))

    @contract_test
    async def test_N1_many_connections_do_not_mix(self, rig: Rig) -> None:
        async with _there_and_back(rig, _reverse) as port:
            for _ in range(2):
                await together(*(_exchange(port, random_bytes(999, seed)) for seed in range(200)))

    @contract_test
    async def test_N1_an_idle_reader_slows_only_its_own_sender(self, rig: Rig) -> None:
        sent = 0

        async def flood(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            nonlocal sent
            while sent < 200 * MIB:
                writer.write(bytes(MIB))
                await writer.drain()
                sent += MIB

        async with _there_and_back(rig, flood) as port, _connected(port) as (reader, _):
            await reader.readexactly(1)
            history: list[int] = []
            while len(history) < 10 or len(set(history[-10:])) > 1:
                await rig.run("sleep 0.05", check=True)
                history.append(sent)
            assert sent < 100 * MIB, f"{sent // MIB} MiB were buffered"

    @contract_test
    async def test_N1_a_failure_is_no_end_of_file(self, rig: Rig) -> None:
        rig.need("ports")
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            remote = rig.box.forward_remote(unused.getsockname()[1])
            async with remote as inside, rig.box.forward_local(inside) as port:
                with pytest.raises(ConnectionError):
                    await _exchange(port, b"")
        async with rig.box.forward_local(inside) as port:  # which has closed by now
            with pytest.raises(ConnectionError):
                await _exchange(port, b"")

    @contract_test
    async def test_N1_a_port_is_on_loopback_and_ends_with_its_block(self, rig: Rig) -> None:
        rig.need("ports")
        async with rig.box.forward_remote(9) as inside:
            assert await _addresses(rig, inside) in (["0100007F"], ["7F000001"])

        async def has_closed() -> bool:
            return not await _addresses(rig, inside)

        await eventually(has_closed, "the sandbox's port to close")

        async def greet(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            writer.write(b".")
            await reader.read()

        async with _there_and_back(rig, greet) as port:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            await reader.readexactly(1)
            with pytest.raises(OSError):  # noqa: PT011
                socket.create_connection(("127.0.0.2", port), timeout=1).close()
        with pytest.raises(ConnectionError):
            await reader.read()
        writer.close()
        with pytest.raises(ConnectionRefusedError):
            await asyncio.open_connection("127.0.0.1", port)

    @contract_test
    async def test_N1_a_chosen_port_is_used_or_refused(self, rig: Rig) -> None:
        rig.need("ports")
        for forward, name in (
            (rig.box.forward_local, "local_port"),
            (rig.box.forward_remote, "remote_port"),
        ):
            async with forward(9) as taken:
                with pytest.raises((sandline.SandlineError, OSError)):
                    async with forward(9, **{name: taken}):
                        pass
            # Below the range from which Linux picks, so that nobody takes it by chance.
            for wanted in range(first := 20_000 + taken % 10_000, first + 5):
                with suppress(sandline.SandlineError, OSError):
                    async with forward(9, **{name: wanted}) as port:
                        break
            assert port == wanted
