"""Daytona's API v2."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import daytona
from daytona.v2.errors import SandboxTerminalStateError
from daytona.v2.process import AsyncPtyConnection
from daytona.v2.sandbox import AsyncSandbox
from daytona.v2.types import LifecyclePolicyOptions

from sandline_daytona_pty._options import LABELS, DaytonaOptions
from sandline_daytona_pty._service import (
    RELEASE_SECONDS,
    delete_created,
    messages,
    new_name,
    not_running,
    on_the_link,
    release,
)
from sandline_daytona_pty._terminal import Terminal, acquire


class Client:
    def __init__(self, stack: AsyncExitStack, root: daytona.AsyncDaytona) -> None:
        self._stack = stack
        self._api = root.v2

    async def get(self, name: str) -> "Sandbox":
        return Sandbox(await self._api.get(name))

    async def create(self, options: DaytonaOptions) -> "Sandbox":
        sandbox = await acquire(self._stack, self._request(options), lambda s: self._delete(s.id))
        if sandbox.state != "started":
            await sandbox.wait(timeout=options.create_timeout)
        return Sandbox(sandbox, expiry=options.expiry)

    async def _request(self, options: DaytonaOptions) -> AsyncSandbox:
        """Returns as soon as the sandbox has an id. Its first deadline allows for starting."""
        seconds = options.expiry + int(options.create_timeout)
        policy = LifecyclePolicyOptions(timeout_seconds=seconds, on_timeout="delete")
        create = self._api.create_from_snapshot if options.snapshot else self._api.create
        source = options.snapshot or options.image or ""
        try:
            return await create(source, labels=LABELS, lifecycle_policy=policy, wait_seconds=0)
        except SandboxTerminalStateError as error:
            await self._delete(error.sandbox_id)
            raise

    async def _delete(self, name: str) -> None:
        await delete_created(name, self._api.delete(name))


class Sandbox:
    def __init__(self, sandbox: AsyncSandbox, expiry: int | None = None) -> None:
        self.strays: set[str] = set()
        self._sandbox = sandbox
        self._expiry = expiry

    def require_running(self) -> None:
        policy = self._sandbox.lifecycle_policy
        if self._sandbox.state != "started" and not (policy and policy.wake_on_request):
            raise not_running(self._sandbox.id, self._sandbox.state)

    async def keep_awake(self) -> float:
        policy = await self._sandbox.reset_idle_timer()
        # Setting the same timeout again restarts it. An owner's deadline for deletion stands.
        timeout = self._expiry or (policy.on_timeout != "delete" and policy.timeout_seconds)
        if timeout:
            await self._sandbox.update_lifecycle_policy(timeout_seconds=timeout)
        limits = (timeout, policy.idle_expiry_seconds, 180)
        return min(limit for limit in limits if limit and limit > 0) / 3

    @asynccontextmanager
    async def open_terminal(self) -> AsyncIterator[Terminal]:
        self.strays.add(name := new_name())

        async def remove(connection: AsyncPtyConnection) -> None:
            gone, _ = await asyncio.gather(release(connection.handle.delete()), connection.close())
            if gone:
                self.strays.discard(name)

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
        with on_the_link():
            return await self._connection.read()

    async def write(self, data: bytes, /) -> None:
        with on_the_link():
            for message in messages(data):
                await self._connection.write(message)
