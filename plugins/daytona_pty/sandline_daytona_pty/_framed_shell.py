"""Gives a program on a terminal byte-exact pipes. The sh launcher's shells need this."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

from sandline import ConnectionLost, SandlineError
from sandline.plugin import LauncherOptions, Outcome, Pipe, cancel, together
from sandline_daytona_pty._framing import INPUT_FRAME, WINDOWS, Exit, Framing, Stream
from sandline_daytona_pty._handoff import run_script
from sandline_daytona_pty._terminal import Terminal

_MISSED_PINGS = 4
_QUIT_SECONDS = 1
_FIRST_INPUT_FRAME = 32 << 10
_MIN_INPUT_FRAME = 4 << 10


@asynccontextmanager
async def run_on(
    terminal: Terminal, argv: Sequence[str], options: LauncherOptions, *, is_remote: bool
) -> AsyncIterator["FramedShell"]:
    """Start `argv` from the terminal's prompt.

    Leaving the block closes the program's pipes, but does not kill it.
    """
    framing = Framing(secrets.token_hex(8))
    script = framing.remote_script(argv, lease=options.lease if is_remote else 0)
    # Time out before the launcher does, because its error cannot show the terminal's output.
    await run_script(terminal, script, timeout=options.connect_timeout * 0.8)
    shell = FramedShell(terminal, framing)
    task = asyncio.create_task(shell.run(options.keepalive if is_remote else None))
    try:
        yield shell
    finally:
        await cancel(task)
        framing.send("quit")
        with suppress(ConnectionLost, TimeoutError):
            async with asyncio.timeout(_QUIT_SECONDS):
                await terminal.write(framing.take_outgoing())


class _Output(Pipe):
    def __init__(self, after_read: Callable[[], None]) -> None:
        super().__init__(limit=256 << 10)
        self._after_read = after_read

    async def read(self, size: int, /) -> bytes:
        try:
            return await super().read(size)
        finally:
            self._after_read()


class FramedShell:
    """The program's stdin, stdout, stderr and exit status.

    The terminal is read continuously, because Daytona drops output that is not read in time. When
    the caller reads slowly, the client withholds credit, which pauses the sender.
    """

    def __init__(self, terminal: Terminal, framing: Framing) -> None:
        self.stdin = self
        self.stdout = _Output(self._flush)
        self.stderr = _Output(self._flush)
        self.status = Outcome[int]()
        self._outputs: dict[Stream, Pipe] = {"stdout": self.stdout, "stderr": self.stderr}
        self._terminal = terminal
        self._framing = framing
        self._input = Pipe(INPUT_FRAME)
        self._error: SandlineError | None = None
        self._may_have_work = asyncio.Event()
        self._acknowledged = asyncio.Event()
        self._heard = True

    async def write(self, data: bytes, /) -> None:
        self._input.feed(data)
        await self._input.room()
        if self._error:
            raise self._error

    def close_stdin(self) -> None:
        self._input.end()

    async def resize(self, columns: int, rows: int, /) -> None:
        """The program has pipes, so there is nothing to resize."""

    async def run(self, keepalive: float | None) -> None:
        """Transfer data until cancelled or an error occurs. Open streams then raise the reason."""
        error: SandlineError = ConnectionLost("the terminal was closed")
        try:
            await together(
                self._receive(), self._send(), self._feed(keepalive), self._ping(keepalive)
            )
        except SandlineError as failure:
            error = failure
        finally:
            self._error = error
            self._input.end()
            self.status.fail(error)
            for output in self._outputs.values():
                output.end(error)

    def _flush(self) -> None:
        self._may_have_work.set()

    async def _receive(self) -> None:
        while data := await self._terminal.read():
            self._heard = True
            for event in self._framing.receive(data):
                if isinstance(event, Exit):
                    self.status.set(event.status)
                elif event.data:
                    self._outputs[event.stream].feed(event.data)
                    self._flush()
                else:
                    self._outputs[event.stream].end()
            if self._framing.may_send_input:
                self._acknowledged.set()
        raise ConnectionLost("the terminal closed")

    async def _send(self) -> None:
        while await self._may_have_work.wait():
            self._may_have_work.clear()
            for stream in WINDOWS:
                if not self._outputs[stream].full:
                    self._framing.return_credit(stream)
            if data := self._framing.take_outgoing():
                await self._terminal.write(data)

    async def _feed(self, keepalive: float | None) -> None:
        """Send stdin, one frame at a time.

        A heartbeat has to wait behind the current frame, so the frame size adapts to what the
        connection can carry between two heartbeats.
        """
        size = _FIRST_INPUT_FRAME if keepalive else INPUT_FRAME
        while data := await self._input.read(size):
            sent = time.monotonic()
            self._acknowledged.clear()
            self._framing.send_input(data)
            self._flush()
            await self._acknowledged.wait()
            if keepalive and time.monotonic() - sent > keepalive / 2:
                size = max(size // 2, _MIN_INPUT_FRAME)
            else:  # grow to at most twice the size that was just delivered in time
                size = max(size, min(2 * len(data), INPUT_FRAME))
        self._framing.send("eof")
        self._flush()

    async def _ping(self, keepalive: float | None) -> None:
        """Send heartbeats. Replies are numbered, so one also reveals a lost record before it."""
        missed = 0
        while keepalive:
            self._heard = False
            self._framing.send("ping")
            self._flush()
            await asyncio.sleep(keepalive)
            missed = 0 if self._heard else missed + 1
            if missed >= _MISSED_PINGS:
                raise ConnectionLost(f"the terminal was silent for {missed * keepalive:g} s")
