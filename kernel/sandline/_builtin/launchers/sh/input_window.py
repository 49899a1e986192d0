"""Limiting how much of a command's input is on its way.

Shells share a link, whose buffers hold megabytes. If input filled them, every other call on a slow
link would wait behind it.
"""

import asyncio
import time
from collections import deque

from sandline._core.requests import CHUNK

_SMALLEST = 256 << 10


class InputWindow:
    """Allows as many bytes in flight as the sandbox confirmed in the last second."""

    def __init__(self) -> None:
        self._in_flight: deque[int] = deque()
        self._confirmed: deque[tuple[float, int]] = deque()
        self._in_flight_size = self._confirmed_size = 0
        self._changed = asyncio.Event()
        self._closed = False

    async def room(self) -> int:
        """Wait until another frame may be sent, and return its largest size."""
        while self._in_flight_size >= self._size() and not self._closed:
            self._changed.clear()
            await self._changed.wait()
        return min(self._size() // 2, CHUNK)

    def frame_sent(self, size: int) -> None:
        self._in_flight.append(size)
        self._in_flight_size += size

    def frame_confirmed(self) -> None:
        size = self._in_flight.popleft()
        self._in_flight_size -= size
        self._confirmed.append((time.monotonic(), size))
        self._confirmed_size += size
        self._changed.set()

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    def _size(self) -> int:
        while self._confirmed and self._confirmed[0][0] < time.monotonic() - 1:
            self._confirmed_size -= self._confirmed.popleft()[1]
        return max(self._confirmed_size, _SMALLEST)
