"""A socket in the sandbox, as a call. The client writes to it as stdin and reads it as stdout."""

from __future__ import annotations

import errno
import os
from struct import pack

from . import protocol
from .failure import Failure
from .pipes import Input, Output
from .system import socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .session import Session


def reset(connection: socket.socket) -> None:
    """Close a socket so that its peer cannot take that for the end of the data."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, pack("ii", 1, 0))
    connection.close()


class Tunnel:
    def __init__(self, session: Session, number: int, connection: socket.socket) -> None:
        self._session, self._number, self._connection = session, number, connection
        self._input = Input(session, number, connection.fileno(), is_terminal=False)
        self._input.owns_descriptor = False
        self._input.on_end, self._input.on_error = self._on_input_end, self._on_write_error
        self._output = Output(
            session, number, protocol.STDOUT, os.dup(connection.fileno()), self._check
        )
        self._output.on_error = self._fail

    def handle(self, kind: int, payload: bytes) -> None:
        if kind == protocol.STDIN:
            self._input.feed(payload)
        elif kind == protocol.CREDIT:
            self._output.add_credit(int(payload.split(b"\0")[1]))
        elif kind == protocol.DISCARD:
            self.stop(lambda all_gone: None)

    def stop(self, done: Callable[[bool], None]) -> None:
        self._release(reset)
        done(True)

    abandon = stop

    def _on_write_error(self, code: int) -> None:
        if code != errno.EPIPE:  # which means that the peer had already sent end-of-file
            self._output.earlier_error = code

    def _on_input_end(self) -> None:
        try:
            self._connection.shutdown(socket.SHUT_WR)
        except OSError as error:
            if error.errno != errno.ENOTCONN:  # then the peer has gone, which reading shows
                return self._fail(error.errno or 0)
        return self._check()

    def _check(self) -> None:
        if self._output.has_ended and self._input.descriptor is None:
            self._release(socket.socket.close)
            self._session.send(protocol.DONE, self._number)

    def _fail(self, code: int) -> None:
        self._release(reset)
        failure = Failure("file", code=code or errno.ECONNRESET)
        self._session.send(protocol.FAILED, self._number, failure.payload)

    def _release(self, close: Callable[[socket.socket], None]) -> None:
        self._input.close()
        self._output.close()
        if self._connection.fileno() >= 0:
            close(self._connection)
        self._session.forget(self._number)
