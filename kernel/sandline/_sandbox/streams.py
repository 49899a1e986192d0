"""A process's streams as its caller sees them."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING

from sandline._core.errors import (
    InvalidRequest,
    OutputDropped,
    OutputLimitExceeded,
    StdinClosed,
    StreamConsumed,
)
from sandline._core.hooks import Hooks
from sandline._core.hookspecs import sandline_forward_stream
from sandline._core.requests import CHUNK, ForwardRequest, RawProcess, Source
from sandline._core.usage_errors import SuggestsAlternatives

DEFAULT_LIMIT = 64 << 20

Data = bytes | bytearray | memoryview | str


def as_bytes(data: Data) -> bytes:
    if isinstance(data, str):
        try:
            return data.encode()
        except UnicodeEncodeError as error:
            raise InvalidRequest(
                f"the text has a lone surrogate at index {error.start}, which UTF-8 cannot carry; "
                "pass bytes instead"
            ) from None
    if not isinstance(data, bytes | bytearray | memoryview):
        raise InvalidRequest(f"data must be bytes or str, not {type(data).__name__}")
    return bytes(data)


class FunctionSource:
    """Wraps a read function as a `Source`."""

    def __init__(self, read: Callable[[int], Awaitable[bytes]]) -> None:
        self._read = read

    async def read(self, size: int, /) -> bytes:
        return await self._read(size)


class Reader:
    """A command's stdout or stderr.

    A read returns `b""` only when the command has exited and all its output has been read. A
    cancelled read loses no bytes. Reads from several tasks take turns.
    """

    def __init__(self, source: Source, hooks: Hooks) -> None:
        self._source = source
        self._hooks = hooks
        self._buffer = bytearray()
        self._lock = asyncio.Lock()
        self._at_end = False
        self._error: BaseException | None = None

    async def read(self, size: int = -1, /, *, limit: int = DEFAULT_LIMIT) -> bytes:
        """Read up to `size` bytes as soon as any are available. Without `size`, read to the end.

        If reading to the end passes `limit` bytes, it raises `OutputLimitExceeded`, and the bytes
        stay readable.
        """
        if size == 0:
            return b""
        async with self._lock:
            if size > 0:
                return await self._next(size)
            while len(self._buffer) <= limit and await self._fill():
                pass
            return self._take(len(self._buffer), limit, "the stream")

    async def readline(self, *, limit: int = DEFAULT_LIMIT) -> bytes:
        """Read one line, including its newline. The last line may have none.

        A line longer than `limit` raises `OutputLimitExceeded`, and its bytes stay readable.
        """
        async with self._lock:
            searched = 0
            while (newline := self._buffer.find(b"\n", searched)) < 0:
                searched = len(self._buffer)
                if searched > limit or not await self._fill():
                    return self._take(searched, limit, "a line")
            return self._take(newline + 1, limit + 1, "a line")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        """Yield chunks as they arrive. For lines, use `lines()`."""
        while chunk := await self.read(CHUNK):
            yield chunk

    if not TYPE_CHECKING:

        def __iter__(self):
            raise TypeError("this stream is asynchronous; write `async for line in stream.lines()`")

    async def lines(self, *, limit: int = DEFAULT_LIMIT) -> AsyncIterator[bytes]:
        """Yield each line, as `readline` gives it."""
        while line := await self.readline(limit=limit):
            yield line

    async def forward(self, sink: Callable[[bytes], object]) -> int:
        """Call `sink(chunk)`, which may be async, until the stream ends. Return the bytes moved."""

        async def deliver(chunk: bytes) -> None:
            if inspect.isawaitable(pending := sink(chunk)):
                await pending

        async with self._lock:
            request = ForwardRequest(source=FunctionSource(self._next), sink=deliver)
            return await self._hooks.call(sandline_forward_stream, request)

    async def _next(self, size: int) -> bytes:
        if self._buffer:
            return self._take(size, size, "a chunk")
        return await self._receive(size)

    async def _fill(self) -> bool:
        try:
            chunk = await self._receive(CHUNK)
        except OutputDropped as gap:  # what follows must not be joined to what came before
            gap.partial, self._buffer = bytes(self._buffer), bytearray()
            raise
        self._buffer += chunk
        return bool(chunk)

    async def _receive(self, size: int) -> bytes:
        if self._error:
            raise self._error
        chunk = b"" if self._at_end else await self._source.read(size)
        if self._error and not self._at_end:
            raise self._error
        self._at_end = not chunk
        return chunk

    def _take(self, size: int, limit: int, what: str) -> bytes:
        if size > limit:
            raise OutputLimitExceeded(
                f"{what} is longer than its limit; pass a larger limit=, or use read(n)"
            )
        with memoryview(self._buffer) as view:
            taken = bytes(view[:size])
        del self._buffer[:size]
        return taken

    async def _discard(self, size: int) -> bytes:
        """Read for `wait()`. If that drops any bytes, make the caller's next read raise."""
        async with self._lock:
            if self._buffer:
                chunk = self._take(size, size, "a chunk")
            else:
                try:
                    chunk = b"" if self._at_end else await self._source.read(size)
                except OutputDropped:
                    chunk = b"-"  # stands for output that was there to be discarded
            if chunk:
                self._buffer.clear()
                self._error = self._error or StreamConsumed(
                    "wait() discarded this output; to read while waiting, use wait_status()"
                )
            self._at_end = not chunk
            return chunk

    def _close(self, error: BaseException) -> None:
        if not self._at_end:
            self._error = self._error or error


class Writer(SuggestsAlternatives):
    """A command's stdin."""

    def __init__(self, process: RawProcess) -> None:
        self._process = process
        self._lock = asyncio.Lock()
        self._error: BaseException | None = None

    async def write(self, data: Data) -> None:
        """Send bytes, or text as UTF-8. This blocks while the command is behind with reading.

        Writes from several tasks are never interleaved. A cancelled write may have sent part of its
        data. Raises `StdinClosed` once the command is known to accept no more input.
        """
        payload = as_bytes(data)
        async with self._lock:
            for start in range(0, len(payload) or 1, CHUNK):
                if self._error:
                    raise self._error
                await self._process.write(payload[start : start + CHUNK])

    async def close(self) -> None:
        """Send end-of-file, or on a terminal type Ctrl-D. Safe to call twice."""
        async with self._lock:
            if not self._error:
                await self._process.close_stdin()
                self._error = StdinClosed("stdin was closed, so nothing more can be written to it")

    def _close(self, error: BaseException) -> None:
        self._error = self._error or error
