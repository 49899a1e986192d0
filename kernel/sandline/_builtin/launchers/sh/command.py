"""The client's state for one command."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress

from sandline._builtin.launchers.sh.bootstrap import line
from sandline._builtin.launchers.sh.input_window import InputWindow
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

_LONGEST_TIMEOUT = 10**12
"""Longer ones could overflow the shell's arithmetic."""
_FITS_IN_BUFFERS = 16 << 10
"""A command cannot block on output before it has written this much."""


class Command(RawProcess):
    """The caller writes `input` and reads `outputs`. A worker does the opposite."""

    def __init__(
        self, number: int, request: SpawnRequest, directory: str, supervisor: Supervisor
    ) -> None:
        self.number = number
        self.directory = directory
        self.has_input = request.has_input
        self.input = Pipe()
        self.window = InputWindow()
        self.outputs = (Pipe(), Pipe())
        self.start = Outcome[None]()
        self.status = Outcome[int]()
        self.oom_killed: bool | None = None
        self.timed_out = False
        self.ran_alone = True
        """False once another command has run at the same time."""
        self.resize_terminal: Callable[[int, int], Awaitable[None]] | None = None
        self.stopping = asyncio.Lock()
        """Held while the command is being killed, during which its stdin must stay open."""
        self._supervisor = supervisor
        self._request = request
        self._claimed = False
        self._timeout = 0
        """In hundredths of a second. 0 means none."""
        self._awaits_verdict = False
        self._exit_status: int | None = None
        self._output_size = 0

    @property
    def stdout(self) -> Pipe:
        return self.outputs[0]

    @property
    def stderr(self) -> Pipe:
        return self.outputs[1]

    @property
    def may_block_on_output(self) -> bool:
        return self._awaits_verdict and self._output_size >= _FITS_IN_BUFFERS

    def set_timeout(self, seconds: float) -> bool:
        if self._claimed:  # the request has been sent
            return False
        self._timeout = math.ceil(min(seconds, _LONGEST_TIMEOUT) * 100)
        self._awaits_verdict = True
        return True

    def request_line(self, tag: str) -> bytes:
        env, argv = self._supervisor.wrapper.wrap(self._request)
        return line(
            *("sl_run", str(self.number), "yes" if self.has_input else "", str(self._timeout)),
            self.directory,
            *(f"{name}={value}" for name, value in env.items()),
            *(f"{tag}={self.number}", "--", *argv),
        )

    def claim(self) -> bool:
        """Reserve the command for a worker. Returns False if it was abandoned in the queue."""
        self._claimed = not self.status.settled
        if self._claimed:
            self._supervisor.listeners[self.number] = self
        return self._claimed

    def add_output(self, stream: int, data: bytes) -> None:
        self.outputs[stream].feed(data)
        self._output_size += len(data)
        if self.may_block_on_output:
            self._supervisor.show_presence()

    def frame_confirmed(self) -> None:
        self.window.frame_confirmed()

    def exit(self, status: int) -> None:
        self._exit_status = status
        self._settle()

    def judged(self, *, timed_out: bool) -> None:
        self.timed_out, self._awaits_verdict = timed_out, False
        self._settle()

    def _settle(self) -> None:
        """The worker sends the status and the supervisor the verdict, in either order."""
        if self._exit_status is not None and not self._awaits_verdict:
            self.status.set(self._exit_status)
            self._end_input()

    def _end_input(self) -> None:
        self.input.end()
        self.window.close()
        self._supervisor.listeners.pop(self.number, None)

    def fail(self, error: SandlineError) -> None:
        """Fail the parts that are not finished. A status or stream that is complete stays valid."""
        self.start.fail(error)
        self.status.fail(error)
        self._end_input()
        for output in self.outputs:
            output.end(error)

    async def input_may_close(self) -> None:
        """Wait until the command has exited, and no kill of its tree is under way."""
        with suppress(SandlineError):
            await self.status.get()
        async with self.stopping:
            pass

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
