"""Adapts an SSH session channel to the launcher's `Shell` interface."""

import asyncio
from collections.abc import Callable

import asyncssh

from sandline import ConnectionLost
from sandline.plugin import Pipe


class _Output(Pipe):
    def __init__(self, on_read: Callable[[], None]) -> None:
        super().__init__()
        self._on_read = on_read

    async def read(self, size: int, /) -> bytes:
        chunk = await super().read(size)
        self._on_read()
        return chunk


class Channel(asyncssh.SSHClientSession[bytes]):
    def __init__(self) -> None:
        self.stdin = self
        self.stdout = _Output(self._resume_if_room)
        self.stderr = _Output(self._resume_if_room)
        self._channel: asyncssh.SSHClientChannel[bytes]
        self._draining = False
        self._writable = asyncio.Event()
        self._writable.set()

    async def write(self, data: bytes, /) -> None:
        self._channel.write(data)
        await self._writable.wait()

    async def resize(self, columns: int, rows: int, /) -> None:
        self._channel.change_terminal_size(columns, rows)

    def _resume_if_room(self) -> None:
        if not (self.stdout.full or self.stderr.full):
            # On resuming, asyncssh lets the peer send a whole new window, even if it still has data
            # buffered. Drain that buffer before pausing again, or it would grow with each pause.
            self._draining = True
            self._channel.resume_reading()
            self._draining = False
            if self.stdout.full or self.stderr.full:
                self._channel.pause_reading()

    # Callbacks from asyncssh

    def connection_made(self, chan: asyncssh.SSHClientChannel[bytes]) -> None:
        self._channel = chan

    def data_received(self, data: bytes, datatype: asyncssh.DataType) -> None:
        output = self.stdout if datatype is None else self.stderr
        output.feed(data)
        if output.full and not self._draining:
            self._channel.pause_reading()

    def eof_received(self) -> bool:
        self.stdout.end()
        self.stderr.end()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        for output in (self.stdout, self.stderr):
            output.end(ConnectionLost(str(exc)) if exc else None)
        self._writable.set()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()
