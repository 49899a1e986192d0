"""Wraps one SSH session channel, turning asyncssh's callbacks into awaitable methods."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress

import asyncssh

from sandline.plugin import Pipe

_CHUNK = 1 << 20
_POLL_SECONDS = 0.25

Size = tuple[int, int]


class Channel(asyncssh.SSHServerSession[bytes]):
    """One client session.

    `read` returns EOF only if the client sent EOF. A disconnect does not count, so a command cannot
    mistake part of its input for the whole. Use `wait_closed` to detect a disconnect.
    """

    def __init__(self, *, allow_terminal: bool, on_open: Callable[["Channel"], None]) -> None:
        self.raw: asyncssh.SSHServerChannel[bytes]
        self.terminal: Size | None = None
        self.controls = asyncio.Queue[Size | str]()
        """The client's pending requests: terminal sizes and signal names."""
        self.started = asyncio.Event()
        self._allow_terminal = allow_terminal
        self._on_open = on_open
        self._input = Pipe()
        self._draining = False
        self._writable = asyncio.Event()
        self._writable.set()
        self._changed = asyncio.Event()

    async def read(self, size: int = _CHUNK) -> bytes:
        chunk = await self._input.read(size)
        if not self._input.full:
            # On resuming, asyncssh lets the peer send a whole new window, even if it still has data
            # buffered. Drain that buffer before pausing again, or it would grow with each pause.
            self._draining = True
            self.raw.resume_reading()
            self._draining = False
            self._pause_if_full()
        return chunk

    def send(self, data: bytes, datatype: asyncssh.DataType = None) -> None:
        if not self.raw.is_closing():  # otherwise `wait_closed` is about to return
            self.raw.write(data, datatype)

    async def wait_writable(self) -> None:
        await self._writable.wait()

    async def write_stdout(self, data: bytes) -> None:
        self.send(data)
        await self.wait_writable()

    async def write_stderr(self, data: bytes) -> None:
        self.send(data, asyncssh.EXTENDED_DATA_STDERR)
        await self.wait_writable()

    async def exit(self, status: int) -> None:
        """Send the exit status after all output. asyncssh would send it ahead of buffered data."""
        self.raw.set_write_buffer_limits(high=0)
        await self.wait_writable()
        self.raw.write_eof()
        self.raw.exit(status)

    async def wait_closed(self) -> None:
        while not self.raw.is_closing():
            self._changed.clear()
            # While reading is paused, asyncssh does not call `connection_lost`, so poll.
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS if self._input.full else None):
                    await self._changed.wait()

    def _pause_if_full(self) -> None:
        if self._input.full:
            self.raw.pause_reading()
            self._changed.set()

    # Callbacks from asyncssh

    def connection_made(self, chan: asyncssh.SSHServerChannel[bytes]) -> None:
        self.raw = chan
        self._on_open(self)

    def pty_requested(
        self, term_type: str, term_size: tuple[int, int, int, int], term_modes: Mapping[int, int]
    ) -> bool:
        if not self._allow_terminal or self.started.is_set():
            return False
        self.terminal = _valid_size(*term_size[:2])
        return True

    def shell_requested(self) -> bool:
        return True

    def exec_requested(self, command: str) -> bool:
        return True

    def subsystem_requested(self, subsystem: str) -> bool:
        return subsystem == "sftp"

    def session_started(self) -> None:
        self.started.set()

    def terminal_size_changed(self, width: int, height: int, pixwidth: int, pixheight: int) -> None:
        if self.terminal:
            self.controls.put_nowait(_valid_size(width, height))

    def signal_received(self, signal: str) -> None:
        self.controls.put_nowait(signal)

    def data_received(self, data: bytes, datatype: asyncssh.DataType) -> None:
        self._input.feed(data)
        if not self._draining:
            self._pause_if_full()

    def eof_received(self) -> bool:
        self._input.end()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._changed.set()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()


def _valid_size(columns: int, rows: int) -> Size:
    """Replace a zero size, which a client without a terminal sends, and cap a huge one."""
    return min(columns or 80, 65535), min(rows or 24, 65535)
