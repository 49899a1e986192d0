"""The commands running in one sandbox."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sandline._core.errors import SandboxClosed, SandlineError, Unsupported
from sandline._core.hooks import Hooks
from sandline._core.hookspecs import (
    _sandline_file_operation,
    sandline_attach_job,
    sandline_end_processes,
    sandline_spawn,
)
from sandline._core.requests import Capability, EndRequest, FileOperation, JobRequest, SpawnRequest
from sandline._core.tasks import logger, uninterrupted
from sandline._sandbox.process import Process

_NEED_PYTHON = "need the Python launcher; give it Python 3.8 or later, and leave out launcher=sh"
_LACKS = {
    "jobs": f"has no jobs, which {_NEED_PYTHON}",
    "ports": f"has no forwarded ports, which {_NEED_PYTHON}",
    "snapshot": "has no snapshots; use a new container, namespace:?private_root or Daytona",
}


class ProcessTable:
    """Starts processes through the hooks, and kills each when its block or the sandbox closes."""

    def __init__(
        self, hooks: Hooks, capabilities: frozenset[Capability], resume: float = 0
    ) -> None:
        self.hooks = hooks
        self.capabilities = capabilities
        self.resume = resume
        """How long calls wait for a broken connection to come back."""
        self._live: set[Process] = set()
        self._spawning: set[asyncio.Future[None]] = set()
        self._closed = False
        self._ending = asyncio.Lock()

    def require(
        self, *, user: str | None = None, terminal: object = None, feature: Capability | None = None
    ) -> None:
        """Raise unless the sandbox is open and can do what is asked."""
        if self._closed:
            raise SandboxClosed("the sandbox is closed; use it inside its `async with` block")
        if user is not None and "user" not in self.capabilities:
            raise Unsupported(
                f"this {self.hooks.name} sandbox cannot switch users; leave out user, or where the "
                f"target allows it, connect as {user!r} or as root, or set the option sudo=true"
            )
        if terminal is not None and "terminal" not in self.capabilities:
            raise Unsupported(
                f"this {self.hooks.name} sandbox has no terminals; run without one, or give it "
                "Python 3.8 or later and leave out launcher=sh"
            )
        if feature and feature not in self.capabilities:
            raise Unsupported(f"this {self.hooks.name} sandbox {_LACKS[feature]}")

    @asynccontextmanager
    async def start(
        self, request: SpawnRequest, timeout: float | None = None
    ) -> AsyncIterator[Process]:
        """Yield a process that may still be starting, so that its input saves a round trip."""
        async with self._ending:  # wait for `end_all`, which would kill this one too
            self.require(user=request.user, terminal=request.terminal)
        async with self._holding(await self._spawn(request, timeout)) as process:
            yield process

    @asynccontextmanager
    async def attach(self, request: JobRequest) -> AsyncIterator[Process]:
        self.require(feature="jobs")
        raw = await self.hooks.call(sandline_attach_job, request)
        self._live.add(process := Process(raw, self.hooks, is_job=True))
        async with self._holding(process):
            await raw.started()
            yield process

    @asynccontextmanager
    async def _holding(self, process: Process) -> AsyncIterator[Process]:
        try:
            self.require()
            yield process
        except BaseException:
            try:
                await process._close()
            except SandlineError as error:  # must not replace the caller's own exception
                logger.warning("could not confirm that a command has ended: %s", error)
            raise
        else:
            await process._close()
        finally:
            self._live.discard(process)

    async def perform(self, operation: FileOperation) -> list[str] | None:
        """Offer a file operation to the launcher. Like a command, it waits for `end_all`."""
        async with self._ending:
            self.require(user=operation.user)
        return await self.hooks.call(_sandline_file_operation, operation)

    async def _spawn(self, request: SpawnRequest, timeout: float | None) -> Process:
        self._spawning.add(over := asyncio.get_running_loop().create_future())
        try:
            raw = await self.hooks.call(sandline_spawn, request)
            process = Process(raw, self.hooks, timeout, has_terminal=bool(request.terminal))
            self._live.add(process)
            return process
        finally:
            self._spawning.discard(over)
            over.set_result(None)

    async def end_all(self) -> None:
        async with self._ending:
            self.require()
            # Wait for commands that are starting, or they would miss the kill.
            if self._spawning:
                await asyncio.wait(self._spawning)
            starts = [process._raw.started() for process in self._live]
            await asyncio.gather(*starts, return_exceptions=True)
            await uninterrupted(self.hooks.call(sandline_end_processes, EndRequest()))

    async def close(self) -> None:
        self._closed = True
        reason = SandboxClosed("the sandbox was closed while this command was running")
        # Errors are ignored here, because each process's own block raises them.
        closing = [process._close(reason) for process in self._live]
        await asyncio.gather(*closing, return_exceptions=True)
