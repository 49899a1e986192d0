"""A connection to the client: two descriptors that carry the protocol."""

from __future__ import annotations

import os

from .system import enlarge_pipe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .loop import Loop

_READ_SIZE = 256 << 10
_TERMINAL_READ, _TERMINAL_READS = 4 << 10, 32  # a terminal gives 4 KiB at most in one read


class Wire:
    """Calls `on_data` with what arrives, and `on_break` when the connection breaks."""

    def __init__(
        self,
        loop: Loop,
        descriptors: list[int],
        on_data: Callable[[bytes], None],
        on_break: Callable[[], None],
    ) -> None:
        self.is_open = True
        self._loop = loop
        self._reading, self._writing = descriptors
        self.is_terminal = os.isatty(self._reading)
        self._on_data = on_data
        self._on_break = on_break
        self._pending: list[memoryview] = []
        self._has_blocked = False
        for descriptor in descriptors:
            os.set_blocking(descriptor, False)
        loop.watch(self._reading, self._read)

    @property
    def is_drained(self) -> bool:
        return not self._pending

    def write(self, data: bytes = b"") -> None:
        if not self.is_open:
            return
        was_blocked = bool(self._pending and data)
        self._pending += [memoryview(data)] if data else []
        try:
            while self._pending and not was_blocked:
                rest = self._pending[0][os.write(self._writing, self._pending[0]) :]
                self._pending[:1] = [rest] if rest else []
        except BlockingIOError:
            if not self._has_blocked:
                self._has_blocked = True
                enlarge_pipe(self._writing)
            self._loop.watch(self._writing, self.write, writing=True)
        except OSError:
            self._on_break()
        if self.is_open and not self._pending:
            self._loop.unwatch(self._writing)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            for descriptor in (self._reading, self._writing):
                self._loop.unwatch(descriptor)
                os.close(descriptor)

    def _read(self) -> None:
        chunks, has_ended = [], False
        try:
            size, count = (_TERMINAL_READ, _TERMINAL_READS) if self.is_terminal else (_READ_SIZE, 1)
            for _ in range(count):
                chunks.append(os.read(self._reading, size))
                if has_ended := not chunks[-1]:
                    break
        except BlockingIOError:
            pass
        except OSError:
            has_ended = True
        if data := b"".join(chunks):
            self._on_data(data)
        if has_ended and self.is_open:
            self._on_break()
