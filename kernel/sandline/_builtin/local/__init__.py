"""The `local` transport: commands run as child processes of this one, with no isolation.

It starts commands directly, which is faster than going through a shell. To kill process trees it
uses the sh launcher's supervisor.
"""

import asyncio
import itertools
import os
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import cast

from sandline._builtin.launchers.settings import ShellSettings
from sandline._builtin.launchers.sh.supervisor import Supervisor
from sandline._builtin.launchers.shell import Shell, ShellRequest
from sandline._builtin.local.child import Child
from sandline._core.errors import Unsupported
from sandline._core.hookspecs import hookimpl
from sandline._core.requests import (
    Capability,
    Connection,
    EndRequest,
    RawProcess,
    SpawnRequest,
    StatusRequest,
)
from sandline._core.target import Options
from sandline._core.tasks import uninterrupted
from sandline._sandbox.transports import ConnectRequest

accepts_host = False


@hookimpl
@asynccontextmanager
async def sandline_connect(request: ConnectRequest[Options]) -> AsyncIterator[Connection]:
    if sys.platform != "linux":
        raise Unsupported("local needs Linux; from here, use a remote target such as ssh://")
    connection = _Local(ShellSettings.of(request, _open_shell, ()))
    try:
        connection.directory = (await (await connection.supervisor()).remote.get()).directory
        yield connection
    finally:
        await uninterrupted(connection.close())


@asynccontextmanager
async def _open_shell(request: ShellRequest) -> AsyncIterator[Shell]:
    child = Child(SpawnRequest(argv=request.argv), directory=None)
    try:
        yield child
    finally:
        await child.close_stdin()  # this tells the supervisor to clean up and exit
        await uninterrupted(child.status.get())
        await child.aclose()


class _Local:
    def __init__(self, settings: ShellSettings) -> None:
        self.capabilities: frozenset[Capability] = frozenset(
            ["terminal", "user"] if os.geteuid() == 0 else ["terminal"]
        )
        self.directory = "/"
        self.settings = settings
        self.running: dict[int, _Command] = {}
        self._numbers = itertools.count(1)
        self._supervisor: Supervisor | None = None
        self._replacing = asyncio.Lock()

    async def supervisor(self) -> Supervisor:
        """Return the supervisor, starting a new one if a command has killed it."""
        async with self._replacing:
            if not self._supervisor or self._supervisor.error:
                if self._supervisor:
                    await self._supervisor.abandon()
                self._supervisor = Supervisor(self.settings, on_end=lambda error: None)
                for number, command in self.running.items():
                    self._supervisor.send("began", number, command.pid, command.pid)
            await self._supervisor.remote.get()
            return self._supervisor

    def send(self, *words: object) -> None:
        if self._supervisor:
            self._supervisor.send(*words)

    async def close(self) -> None:
        if self._supervisor and self._supervisor.remote.error:
            await self._supervisor.abandon()
        elif self._supervisor:
            await (await self.supervisor()).close()

    @hookimpl
    async def sandline_spawn(self, request: SpawnRequest) -> RawProcess:
        await self.supervisor()
        return _Command(request, next(self._numbers), self)

    @hookimpl
    async def sandline_wait_status(self, request: StatusRequest) -> int:
        return await cast(Child, request.process).status.get()

    @hookimpl
    async def sandline_end_processes(self, request: EndRequest) -> None:
        await (await self.supervisor()).stop_all()


class _Command(Child, RawProcess):
    """A child process that is registered with the supervisor."""

    def __init__(self, request: SpawnRequest, number: int, connection: _Local) -> None:
        directory = connection.directory
        super().__init__(
            request,
            directory=os.path.join(directory, request.cwd) if request.cwd else directory,
            tag=(connection.settings.tag, str(number)),
        )
        self._number = number
        self._connection = connection
        connection.running[number] = self
        connection.send("began", number, self.pid, self.pid)

    def _exited(self) -> None:
        super()._exited()
        del self._connection.running[self._number]
        self._connection.send("ended", self._number)

    async def send_signal(self, name: str) -> None:
        if not self.status.settled:  # it is not reaped yet, so its pid cannot be reused
            os.killpg(self.pid, signal.Signals[f"SIG{name}"])

    async def terminate(self) -> None:
        with self.stdin.held_open():
            await (await self._connection.supervisor()).stop(self._number)
