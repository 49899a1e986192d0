"""The client's state for one command."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from sandline._builtin.launchers.sh.bootstrap import line
from sandline._builtin.launchers.sh.supervisor import Supervisor
from sandline._core.errors import (
    FileError,
    SandboxClosed,
    SandlineError,
    StdinClosed,
    StreamConsumed,
)
from sandline._core.pipe import Pipe
from sandline._core.requests import RawProcess, SpawnRequest
from sandline._core.tasks import Outcome


class Command(RawProcess):
    """The caller writes `input` and reads `outputs`. A worker does the opposite."""

    def __init__(
        self, number: int, request: SpawnRequest, directory: str, supervisor: Supervisor
    ) -> None:
        self.number = number
        self.directory = directory
        self.has_input = request.has_input
        self.request_line = line(
            *("sl_run", str(number), "yes" if request.has_input else "", directory),
            *(f"{name}={value}" for name, value in request.env.items()),
            *("--", *request.argv),
        )
        self.input = Pipe()
        self.outputs = (Pipe(), Pipe())
        self.start = Outcome[None]()
        self.status = Outcome[int]()
        self.oom_killed: bool | None = None
        self.ran_alone = True
        """False once another command has run at the same time."""
        self.resize_terminal: Callable[[int, int], Awaitable[None]] | None = None
        self.stopping = asyncio.Lock()
        """Held while the command is being killed, during which its stdin must stay open."""
        self._supervisor = supervisor
        self._claimed = False

    @property
    def stdout(self) -> Pipe:
        return self.outputs[0]

    @property
    def stderr(self) -> Pipe:
        return self.outputs[1]

    def claim(self) -> bool:
        """Reserve the command for a worker. Returns False if it was abandoned in the queue."""
        self._claimed = not self.status.settled
        return self._claimed

    def exit(self, status: int) -> None:
        self.status.set(status)
        self.input.end()

    def fail(self, error: SandlineError) -> None:
        """Fail the parts that are not finished. A status or stream that is complete stays valid."""
        self.start.fail(error)
        self.status.fail(error)
        self.input.end()
        for output in self.outputs:
            output.end(error)

    async def started(self) -> None:
        await self.start.get()

    async def write(self, data: bytes) -> None:
        self._require_running()
        self.input.feed(data)
        if self.input.full:
            await self.input.room()
            self._require_running()

    def _require_running(self) -> None:
        if self.status.settled:
            raise self.status.error or StdinClosed("the command has exited and takes no input")

    async def close_stdin(self) -> None:
        if self.status.error:
            raise self.status.error
        self.input.end()

    async def resize(self, columns: int, rows: int) -> None:
        if self.resize_terminal:
            await self.resize_terminal(columns, rows)

    async def has_exited(self) -> bool:
        if not self.start.settled or self.start.error:
            return False
        return not await self._supervisor.is_running(self.number)

    async def send_signal(self, name: str) -> None:
        self._supervisor.send("signal", self.number, name)

    async def terminate(self) -> None:
        if not self._claimed:
            # A caller sees this error only if the sandbox is closing. Otherwise it was cancelled.
            self.fail(SandboxClosed("the sandbox was closed before this command started"))
            return
        # Wait for the start, because the supervisor cannot find the command before then.
        with suppress(FileError):
            await self.start.get()
            async with self.stopping:
                await self._supervisor.stop(self.number)

    async def aclose(self) -> None:
        for output in self.outputs:
            output.end(StreamConsumed("the spawn() block has ended; read inside it"))
