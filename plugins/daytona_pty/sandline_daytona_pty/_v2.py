"""A sandbox's terminals in API v2."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from daytona.v2.process import AsyncPtyConnection
from daytona.v2.sandbox import AsyncSandbox

from sandline_daytona_pty._service import (
    RELEASE_SECONDS,
    Saver,
    as_connection_lost,
    messages,
    new_name,
    not_running,
    release,
)
from sandline_daytona_pty._terminal import Terminal, acquire


class Sandbox:
    def __init__(self, sandbox: AsyncSandbox, expiry: int | None = None) -> None:
        self.terminals_to_remove: set[str] = set()
        self.saver: Saver | None = None
        self._sandbox = sandbox
        self._expiry = expiry

    def require_running(self) -> None:
        policy = self._sandbox.lifecycle_policy
        if self._sandbox.state != "started" and not (policy and policy.wake_on_request):
            raise not_running(self._sandbox.id, self._sandbox.state)

    async def state(self) -> str:
        await self._sandbox.refresh_data()
        return self._sandbox.state

    async def keep_awake(self) -> float:
        policy = await self._sandbox.reset_idle_timer()
        # Setting the same timeout again restarts it. Do not postpone a deletion that the sandbox's
        # owner scheduled.
        timeout = self._expiry or (policy.on_timeout != "delete" and policy.timeout_seconds)
        if timeout:
            await self._sandbox.update_lifecycle_policy(timeout_seconds=timeout)
        limits = (timeout, policy.idle_expiry_seconds, 180)
        return min(limit for limit in limits if limit and limit > 0) / 3

    @asynccontextmanager
    async def open_terminal(self) -> AsyncIterator[Terminal]:
        self.terminals_to_remove.add(name := new_name())

        async def remove(connection: AsyncPtyConnection) -> None:
            gone, _ = await asyncio.gather(release(connection.handle.delete()), connection.close())
            if gone:
                self.terminals_to_remove.discard(name)

        async with AsyncExitStack() as stack:
            opening = self._sandbox.pty.attach(name=name, login=True, keep_logs="on_exit_ttl")
            yield _Terminal(await acquire(stack, opening, remove, grace=RELEASE_SECONDS))

    async def remove_terminal(self, name: str) -> None:
        for process in (await self._sandbox.process.list(name=name)).items:
            if process.name == name:  # a daemon may ignore a filter
                await self._sandbox.process.connect(process.id).delete()


class _Terminal:
    def __init__(self, connection: AsyncPtyConnection) -> None:
        self._connection = connection

    async def read(self) -> bytes:
        with as_connection_lost():
            return await self._connection.read()

    async def write(self, data: bytes, /) -> None:
        with as_connection_lost():
            for message in messages(data):
                await self._connection.write(message)
