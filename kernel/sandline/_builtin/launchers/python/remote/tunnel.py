"""A socket in the sandbox, as a call. The client writes to it as stdin and reads it as stdout."""

from __future__ import annotations

import os

from . import protocol
from .pipes import Input, Output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .session import Session
    from .system import socket


class Tunnel:
    def __init__(self, session: Session, number: int, connection: socket.socket) -> None:
        self._session, self._number = session, number
        descriptor = connection.detach()
        self._input = Input(session, number, os.dup(descriptor), is_terminal=False)
        self._output = Output(session, number, protocol.STDOUT, descriptor, lambda: None)
        self._output.ends_at_eof = True

    def handle(self, kind: int, payload: bytes) -> None:
        if kind == protocol.STDIN:
            self._input.feed(payload)
        elif kind == protocol.CREDIT:
            self._output.add_credit(int(payload.split(b"\0")[1]))
        elif kind == protocol.DISCARD:
            self.stop(lambda all_gone: None)

    def stop(self, done: Callable[[bool], None]) -> None:
        self._input.close()
        self._output.close()
        self._session.forget(self._number)
        done(True)

    abandon = stop
