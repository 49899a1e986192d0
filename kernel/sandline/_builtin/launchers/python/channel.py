"""The client's end of the protocol, on the event loop. It outlasts the shell that carries it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from sandline._builtin.launchers.python.remote import protocol
from sandline._builtin.launchers.shell import Shell
from sandline._core.errors import IntegrityError, StdinClosed

_MAX_PAYLOAD = 2 * protocol.MAX_DATA


class Nonsense(Exception):
    """A frame arrived whole, but cannot be understood. Sending it again would not help."""


class Channel:
    def __init__(
        self, on_frame: Callable[[int, int, bytes], None], forget: Callable[[int], object]
    ) -> None:
        self.endpoint = protocol.Endpoint(_MAX_PAYLOAD)
        self.forget = forget
        """Call this with a call's number to hear no more about it."""
        self.heard = True
        """Set whenever anything arrives."""
        self._on_frame = on_frame
        self._has_ended = False
        self._turn = asyncio.Lock()
        self._has_room = asyncio.Event()
        self._may_have_output = asyncio.Event()

    def send(self, kind: int, call: int, payload: bytes = b"") -> None:
        if not self._has_ended:
            self.endpoint.send(kind, call, payload)
            self._may_have_output.set()

    def ping(self) -> None:
        self.endpoint.ping()
        self._may_have_output.set()

    async def take_turn(self) -> int:
        """Wait until bulk data may be sent, and return how much. Senders take turns."""
        async with self._turn:
            while not (self.endpoint.room or self._has_ended):
                self._has_room.clear()
                await self._has_room.wait()
            return self.endpoint.room

    def end(self) -> None:
        self._has_ended = True
        self._has_room.set()

    async def write_to(self, shell: Shell) -> None:
        """Send frames until cancelled. If the shell is gone, its reader will find out why."""
        with suppress(StdinClosed, BrokenPipeError, ConnectionResetError):
            while True:
                self._may_have_output.clear()
                await self.flush(shell)
                await self._may_have_output.wait()

    async def flush(self, shell: Shell) -> None:
        if pieces := self.endpoint.take_outgoing(time.monotonic()):
            await shell.stdin.write(b"".join(pieces))

    async def read_from(self, shell: Shell, data: bytes) -> None:
        """Deliver the frames in `data` and all that follow, until the connection ends."""
        while data or (data := await shell.stdout.read(protocol.MAX_DATA)):
            self.heard = True
            try:
                for frame in self.endpoint.receive(data, time.monotonic()):
                    self._on_frame(*frame)
            except ValueError as error:
                raise Nonsense(f"the launcher's reply makes no sense ({error})") from None
            except protocol.Damaged as error:
                raise IntegrityError(
                    f"the connection lost or added bytes, so the outcome is unknown ({error})"
                ) from None
            data = b""
            if self.endpoint.has_outgoing:
                self._may_have_output.set()
            if self.endpoint.room:
                self._has_room.set()
        raise EOFError("the connection closed")
