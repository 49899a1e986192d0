"""The launcher's ends of a command's pipes or terminal."""

from __future__ import annotations

import fcntl
import os
import sys
import termios
from time import monotonic

from . import protocol
from .protocol import CREDIT, STDIN, pack
from .system import enlarge_pipe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .session import Session

_PIPE_SIZE, _TERMINAL_SIZE = 64 << 10, 4 << 10
_MOST_IN_A_TERMINAL = 256 << 10


class Output:
    """Sends what a command writes. It is read only when it can be sent, so nothing piles up."""

    def __init__(
        self, session: Session, call: int, kind: int, descriptor: int, on_change: Callable[[], None]
    ) -> None:
        self.has_ended = False
        self.can_wait = False
        """Set if nobody is waiting to answer this output."""
        self.on_error: Callable[[int], None] | None = None
        """Set for a socket, which ends at end-of-file. A command's output ends when it exits."""
        self.earlier_error = 0
        """A socket reports a reset only once. If a write got it, reads see end-of-file."""
        self.held_since: float | None = None
        """When the output began to wait for credit or for room, if it is waiting."""
        self._session, self._loop, self._call, self._kind = session, session.loop, call, kind
        self._descriptor: int | None = descriptor
        self._on_change = on_change
        self._credit = protocol.OUTPUT_CREDIT
        self._pipe_size = _PIPE_SIZE
        self._left: int | None = None
        """Once the command has exited, how much more is its own output."""
        os.set_blocking(descriptor, False)
        self._loop.watch(descriptor, self._forward)

    @property
    def blocks_the_command(self) -> bool:
        if self.held_since is None or self._descriptor is None:
            return False
        # Half-filled pages can fill a pipe.
        size = _TERMINAL_SIZE if os.isatty(self._descriptor) else self._pipe_size
        return unread(self._descriptor) >= size // 2

    def add_credit(self, size: int) -> None:
        self._credit += size
        # Only a busy stream gets this far. Each user has a budget for large pipes.
        if self._pipe_size == _PIPE_SIZE and self._descriptor is not None:
            self._pipe_size = enlarge_pipe(self._descriptor) or _PIPE_SIZE
        if self.held_since is not None:
            self._forward()

    def finish(self) -> None:
        """Send what the exited command left, and then end-of-file."""
        self._left = 0
        if self._descriptor is not None:
            is_terminal = os.isatty(self._descriptor)  # which can hold more than it reports
            self._left = _MOST_IN_A_TERMINAL if is_terminal else unread(self._descriptor)
        self._forward()

    def close(self) -> None:
        self.has_ended, self.held_since = True, None
        self._close_descriptor()

    def discard(self) -> None:
        """Send no more. Keep reading, or a background process that writes would get SIGPIPE."""
        self.has_ended, self.held_since = True, None
        if self._descriptor is not None:
            self._loop.watch(self._descriptor, lambda: self._read(_PIPE_SIZE))

    def _forward(self) -> None:
        while not self.has_ended:
            if self._left == 0:
                self._session.send(self._kind, self._call)
                self.discard()
                self._on_change()
                return
            if self._descriptor is None:
                return
            size = self._credit and min(self._credit, self._session.take_turn(self._forward))
            if not size:
                self._loop.unwatch(self._descriptor)
                if self.held_since is None:
                    self.held_since = monotonic()
                    self._on_change()
                return
            self.held_since = None
            self._loop.watch(self._descriptor, self._forward)
            if data := self._read(min(size, self._left or size)):
                self._credit -= len(data)
                can_wait = self.can_wait and len(data) < _TERMINAL_SIZE
                self._session.send(self._kind, self._call, data, can_wait=can_wait)
            if self._left is None and not (self.on_error and self._descriptor is None):
                return
            is_open = data and self._descriptor is not None
            self._left = self._left - len(data) if self._left and is_open else 0

    def _read(self, size: int) -> bytes:
        data = b""
        try:
            # A terminal gives 4 KiB at most in one read.
            while self._descriptor is not None and len(data) < size:
                if not (chunk := os.read(self._descriptor, size - len(data))):
                    raise EOFError
                data += chunk
                if len(chunk) >= _TERMINAL_SIZE:
                    break
        except BlockingIOError:
            pass
        except (EOFError, OSError) as error:  # a terminal ends with EIO
            self._close_descriptor()
            code = error.errno if isinstance(error, OSError) else self.earlier_error
            if self.on_error and code:
                if data:
                    self._session.send(self._kind, self._call, data)
                self.on_error(code)
                return b""
        return data

    def _close_descriptor(self) -> None:
        if self._descriptor is not None:
            self._loop.unwatch(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = None


def unread(descriptor: int) -> int:
    return int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)


class Input:
    """Writes the client's data to a command, and returns credit as the command takes it."""

    def __init__(self, session: Session, call: int, descriptor: int, is_terminal: bool) -> None:
        self.descriptor: int | None = descriptor
        self.owns_descriptor = True
        self.on_end: Callable[[], None] = lambda: None
        self.on_error: Callable[[int], None] = lambda code: None
        self._session, self._loop, self._call = session, session.loop, call
        self._is_terminal = is_terminal
        self._pending = bytearray()
        self._taken = 0
        self._is_complete = False
        self._is_held_open = False
        os.set_blocking(descriptor, False)

    def feed(self, data: bytes) -> None:
        """Add data. An empty piece is end-of-file, or on a terminal Ctrl-D."""
        self._pending += data or (b"\x04" if self._is_terminal else b"")
        self._is_complete = not (data or self._is_terminal)
        self._write()

    def hold_open(self) -> None:
        """Keep the command from seeing end-of-file until `close`."""
        self._is_held_open = True

    def close(self) -> None:
        if self.descriptor is not None:
            self._loop.unwatch(self.descriptor)
            if self.owns_descriptor:
                os.close(self.descriptor)
            self.descriptor = None
        self._pending.clear()

    def _write(self) -> None:
        if self.descriptor is None:
            self._pending.clear()
            return
        try:
            while self._pending:
                size = os.write(self.descriptor, self._pending)
                del self._pending[:size]
                self._taken += size
        except BlockingIOError:
            self._loop.watch(self.descriptor, self._write, writing=True)
        except OSError as error:  # the command has closed its end
            self.on_error(error.errno or 0)
            self._pending.clear()
            self._session.send(CREDIT, self._call, pack(STDIN, 0))
        if self._taken >= protocol.INPUT_CREDIT // 4:
            self._session.send(CREDIT, self._call, pack(STDIN, self._taken))
            self._taken = 0
        if not self._pending:
            self._loop.unwatch(self.descriptor)
            if self._is_complete and not self._is_held_open:
                self.close()
                self.on_end()
