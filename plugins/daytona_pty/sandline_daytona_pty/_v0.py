"""A sandbox's terminals in API v0, through SDK 0.x or the copy of it in SDK 2."""

import asyncio
import importlib
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

import daytona

from sandline.plugin import Pipe, cancel, uninterrupted
from sandline_daytona_pty._service import (
    HAS_V2,
    RELEASE_SECONDS,
    REQUEST_SECONDS,
    Saver,
    as_connection_lost,
    messages,
    new_name,
    not_running,
    release,
)
from sandline_daytona_pty._terminal import Terminal, acquire

if TYPE_CHECKING:
    from daytona import v0 as sdk
    from daytona.v0.handle.async_pty_handle import AsyncPtyHandle
else:
    sdk = importlib.import_module("daytona.v0") if HAS_V2 else daytona

__all__ = ["Sandbox", "sdk"]

# The SDK loads its classes on first use, which is slow. Trigger that now, while this module is
# being imported off the event loop.
AsyncSandbox = sdk.AsyncSandbox

_AWAKE_SECONDS = 20  # a third of the shortest interval after which a sandbox can stop


class Sandbox:
    def __init__(self, sandbox: "sdk.AsyncSandbox") -> None:
        self.terminals_to_remove: set[str] = set()
        self.saver: Saver | None = None
        self._sandbox = sandbox

    def require_running(self) -> None:
        state = self._sandbox.state
        if state and state.value != "started":
            raise not_running(self._sandbox.id, state.value)

    async def state(self) -> str:
        await self._sandbox.refresh_data()
        return self._sandbox.state.value if self._sandbox.state else ""

    async def keep_awake(self) -> float:
        await self._sandbox.refresh_activity()
        return _AWAKE_SECONDS

    @asynccontextmanager
    async def open_terminal(self) -> AsyncIterator[Terminal]:
        process, name, output = self._sandbox.process, new_name(), Pipe()
        handle = None
        self.terminals_to_remove.add(name)

        async def remove() -> None:
            # If the request to open got no answer, it may still take effect after this removal.
            # Keep the name in that case, so that closing tries again.
            if await release(self.remove_terminal(name)) and handle:
                self.terminals_to_remove.discard(name)

        async with AsyncExitStack() as stack:
            stack.push_async_callback(lambda: uninterrupted(remove()))
            request = process.create_pty_session(name, on_data=output.feed)
            opening = asyncio.wait_for(request, REQUEST_SECONDS)
            handle = await acquire(stack, opening, _disconnect, grace=RELEASE_SECONDS)
            # The SDK's exit code is never used: it reports 0 for a socket that merely closed.
            closed = asyncio.ensure_future(handle.wait())
            closed.add_done_callback(lambda _: output.end())
            stack.push_async_callback(cancel, closed)
            yield _Terminal(handle, output)

    async def remove_terminal(self, name: str) -> None:
        await self._sandbox.process.kill_pty_session(name)


async def _disconnect(handle: "AsyncPtyHandle") -> None:
    await release(handle.disconnect())


class _Terminal:
    def __init__(self, handle: "AsyncPtyHandle", output: Pipe) -> None:
        self._handle = handle
        self._output = output

    async def read(self) -> bytes:
        return await self._output.read(1 << 20)

    async def write(self, data: bytes, /) -> None:
        with as_connection_lost():
            for message in messages(data):
                await self._handle.send_input(message)
