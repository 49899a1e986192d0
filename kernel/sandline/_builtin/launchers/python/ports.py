"""Forwarded ports. Each TCP connection is one call, so it has that call's backpressure."""

import asyncio
import errno
import os
import socket
import struct
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

from sandline._builtin.launchers.python.call import Call
from sandline._builtin.launchers.python.link import PythonLink
from sandline._builtin.launchers.python.remote import protocol
from sandline._builtin.launchers.python.remote.protocol import pack
from sandline._core.errors import (
    ConnectionLost,
    FileError,
    InvalidRequest,
    SandlineError,
    StreamConsumed,
)
from sandline._core.requests import CHUNK, PortRequest
from sandline._core.tasks import cancel, logger, together

_LOOPBACK = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
_MOST_CONNECTIONS = 512
"""For each port. More wait, so that a command cannot use up this program's descriptors."""
_BACKLOG = 1024
_RETRY_SECONDS = 0.1

_Work = Coroutine[Any, Any, None]


@asynccontextmanager
async def forward_local(
    get_link: Callable[[], Awaitable[PythonLink]], request: PortRequest
) -> AsyncIterator[int]:
    async def accept() -> Callable[[], _Work]:
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # connections wait in the backlog until there is room
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                return lambda: carry(connection)

    async def carry(connection: socket.socket) -> None:
        with _resetting(connection), suppress(SandlineError):
            call = _open(await get_link(), "port", request.destination)
            try:
                await _relay(connection, call)
            except FileError as error:
                if error.errno == errno.ECONNREFUSED:
                    logger.warning("nothing listens on the sandbox's port %d", request.destination)

    try:
        listener = socket.create_server(("127.0.0.1", request.listen), backlog=_BACKLOG)
    except OSError as error:
        raise _cannot_listen("this machine", request, error) from None
    with listener:
        listener.setblocking(False)
        async with _serving(accept):
            yield listener.getsockname()[1]


@asynccontextmanager
async def forward_remote(link: PythonLink, request: PortRequest) -> AsyncIterator[int]:
    async def accept() -> Callable[[], _Work]:
        try:
            await listener.stdout.read(1)
        except ConnectionLost:
            logger.warning("the sandbox's port %d is no longer forwarded", port)
            raise
        return carry

    async def carry() -> None:
        with suppress(SandlineError):
            connection = await _dial(request.destination)
            if not connection:
                logger.warning("nothing listens on this machine's port %d", request.destination)
                _open(link, "accepted", listener.number).discard(_ended())
                return
            with _resetting(connection):
                await _relay(connection, _open(link, "accepted", listener.number))

    listener = _open(link, "listen", request.listen)
    try:
        try:
            port = int(await listener.start.get())
        except FileError as error:
            raise _cannot_listen("the sandbox", request, error) from None
        async with _serving(accept):
            yield port
        if isinstance(lost := listener.result.error, ConnectionLost):
            raise ConnectionLost(f"the forwarded port {port} was closed early: {lost}")
    finally:
        listener.discard(_ended())


def _open(link: PythonLink, kind: str, address: int) -> Call:
    return link.call(protocol.SOCKET, pack(kind, address), credit=protocol.INPUT_CREDIT)


def _ended() -> StreamConsumed:
    return StreamConsumed("the forwarded connection has ended")


def _cannot_listen(where: str, request: PortRequest, error: OSError) -> InvalidRequest:
    reason = os.strerror(error.errno or errno.EIO)
    return InvalidRequest(
        f"cannot listen on port {request.listen} of {where} ({reason}); try another"
    )


@asynccontextmanager
async def _serving(accept: Callable[[], Awaitable[Callable[[], _Work]]]) -> AsyncIterator[None]:
    """Run the work that `accept` returns for each connection, until the block ends."""
    slots, tasks = asyncio.Semaphore(_MOST_CONNECTIONS), set[asyncio.Task[None]]()

    async def serve() -> None:
        while await slots.acquire():
            tasks.add(task := asyncio.create_task((await accept())()))
            task.add_done_callback(tasks.discard)
            task.add_done_callback(lambda _: slots.release())

    serving = asyncio.create_task(serve())
    try:
        yield
    finally:
        await cancel(serving)
        await cancel(*tasks)


async def _dial(port: int) -> socket.socket | None:
    for family, host in _LOOPBACK.items():
        with suppress(OSError), socket.socket(family) as connection:
            connection.setblocking(False)
            await asyncio.get_running_loop().sock_connect(connection, (host, port))
            return socket.socket(fileno=connection.detach())
    return None


@contextmanager
def _resetting(connection: socket.socket) -> Iterator[None]:
    """Unless `_relay` completes, the peer sees a reset, and so not the end of the data."""
    with connection, suppress(OSError):
        connection.setblocking(False)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield


async def _relay(connection: socket.socket, call: Call) -> None:
    loop, has_replied = asyncio.get_running_loop(), asyncio.Event()
    has_failed = False

    async def outward() -> None:
        try:
            while data := await loop.sock_recv(connection, protocol.MAX_DATA):
                await call.write(data)
        except SandlineError:
            await has_replied.wait()  # the other end may have answered before it hung up
            raise
        await asyncio.sleep(0)  # if a write has just taken the socket's reset, let it say so
        if not has_failed:
            call.send(protocol.STDIN)

    async def inward() -> None:
        nonlocal has_failed
        try:
            while data := await call.stdout.read(CHUNK):
                await loop.sock_sendall(connection, data)
        except ConnectionResetError:
            has_failed = True
            raise
        connection.shutdown(socket.SHUT_WR)
        has_replied.set()
        await call.result.get()

    try:
        await together(outward(), inward())
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 0, 0))
    finally:
        call.discard(_ended())
