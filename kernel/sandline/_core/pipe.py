"""A bounded buffer between a producer and one reader."""

import asyncio
from collections import deque

from sandline._core.requests import CHUNK

_LARGE = 128 << 10
"""Joining a chunk of this size to the next costs more than another read."""


class Pipe:
    """A `Source` that a producer feeds. Buffered bytes are read before the end or an error."""

    def __init__(self, limit: int = CHUNK) -> None:
        self._limit = limit
        self._chunks: deque[bytes] = deque()
        self._size = 0
        self._error: BaseException | None = None
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()
        self._ended = False

    @property
    def ended(self) -> bool:
        return self._ended

    @property
    def full(self) -> bool:
        return self._size >= self._limit and not self._ended

    def feed(self, data: bytes) -> None:
        """Add bytes without waiting. After the end they are dropped."""
        if data and not self._ended:
            self._chunks.append(data)
            self._size += len(data)
            self._readable.set()

    async def room(self) -> None:
        """Wait until the reader has caught up, or the pipe has ended."""
        while self.full:
            self._writable.clear()
            await self._writable.wait()

    def end(self, error: BaseException | None = None) -> None:
        """End the stream, with `error` if given. Only the first call has any effect."""
        if not self._ended:
            self._ended, self._error = True, error
            self._readable.set()
            self._writable.set()

    async def read(self, size: int, /) -> bytes:
        while not self._chunks:
            if self._error:
                raise self._error
            if self._ended:
                return b""
            self._readable.clear()
            await self._readable.wait()

        taken = []
        while self._chunks and size:
            chunk = self._chunks.popleft()
            if len(chunk) > size:
                self._chunks.appendleft(chunk[size:])
                chunk = chunk[:size]
            taken.append(chunk)
            size -= len(chunk)
            self._size -= len(chunk)
            if len(chunk) >= _LARGE and len(taken) == 1:
                break
        self._writable.set()
        return b"".join(taken)
