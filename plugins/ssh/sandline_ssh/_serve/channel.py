"""One SSH session channel, turned from asyncssh's callbacks into things to await."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress

import asyncssh

from sandline.plugin import Pipe

_CHUNK = 1 << 20
_LOOK_SECONDS = 0.25

Size = tuple[int, int]


class Channel(asyncssh.SSHServerSession[bytes]):
    """Input ends only when the client says so. A client that is merely gone ends nothing here."""

    def __init__(self, *, allow_terminal: bool, on_open: Callable[["Channel"], None]) -> None:
        self.raw: asyncssh.SSHServerChannel[bytes]
        self.terminal: Size | None = None
        self.controls = asyncio.Queue[Size | str]()
        """New sizes for the terminal, and names of signals."""
        self.started = asyncio.Event()
        self._allow_terminal = allow_terminal
        self._on_open = on_open
        self._input = Pipe()
        self._catching_up = False
        self._writable = asyncio.Event()
        self._writable.set()
        self._changed = asyncio.Event()

    async def read(self, size: int = _CHUNK) -> bytes:
        chunk = await self._input.read(size)
        if not self._input.full:
            # asyncssh grants a whole new window on resuming, whatever it still holds. So take
            # all that it holds, or its backlog would grow with each pause.
            self._catching_up = True
            self.raw.resume_reading()
            self._catching_up = False
            self._pause_if_full()
        return chunk

    def send(self, data: bytes, datatype: asyncssh.DataType = None) -> None:
        if not self.raw.is_closing():  # otherwise `until_gone` is about to return
            self.raw.write(data, datatype)

    async def room(self) -> None:
        await self._writable.wait()

    async def write_stdout(self, data: bytes) -> None:
        self.send(data)
        await self.room()

    async def write_stderr(self, data: bytes) -> None:
        self.send(data, asyncssh.EXTENDED_DATA_STDERR)
        await self.room()

    async def exit(self, status: int) -> None:
        """Send the status behind the last byte of output, which asyncssh would let it overtake."""
        self.raw.set_write_buffer_limits(high=0)
        await self.room()
        self.raw.write_eof()
        self.raw.exit(status)

    async def until_gone(self) -> None:
        while not self.raw.is_closing():
            self._changed.clear()
            # While input is held back, asyncssh also holds back the news that the channel closed.
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS if self._input.full else None):
                    await self._changed.wait()

    def _pause_if_full(self) -> None:
        if self._input.full:
            self.raw.pause_reading()
            self._changed.set()

    # What asyncssh calls:

    def connection_made(self, chan: asyncssh.SSHServerChannel[bytes]) -> None:
        self.raw = chan
        self._on_open(self)

    def pty_requested(
        self, term_type: str, term_size: tuple[int, int, int, int], term_modes: Mapping[int, int]
    ) -> bool:
        if not self._allow_terminal or self.started.is_set():
            return False
        self.terminal = _usable(*term_size[:2])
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
            self.controls.put_nowait(_usable(width, height))

    def signal_received(self, signal: str) -> None:
        self.controls.put_nowait(signal)

    def data_received(self, data: bytes, datatype: asyncssh.DataType) -> None:
        self._input.feed(data)
        if not self._catching_up:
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


def _usable(columns: int, rows: int) -> Size:
    """A client with no terminal of its own asks for 0 by 0."""
    return min(columns or 80, 65535), min(rows or 24, 65535)
