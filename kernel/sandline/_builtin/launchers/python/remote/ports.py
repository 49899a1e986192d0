"""Connecting to a port on the sandbox's loopback interface, and listening on one."""

from __future__ import annotations

import errno

from . import protocol, system
from .failure import Failure
from .system import socket
from .tunnel import Tunnel, reset

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .session import Session

_BACKLOG = 1024
_MOST_WAITING = 64
_RETRY_SECONDS = 0.1


def _new_socket(family: int) -> socket.socket:
    system.require_spare_descriptors()
    made = socket.socket(family, socket.SOCK_STREAM)
    made.setblocking(False)
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return made


class Dial:
    """A call that becomes a `Tunnel` once it has connected. `localhost` may mean either address."""

    def __init__(self, session: Session, number: int, port: int) -> None:
        self._session, self._number, self._port = session, number, port
        self._addresses = [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")]
        self._early: list[tuple[int, bytes]] = []
        self._code = 0

    def start(self) -> None:
        while self._addresses:
            family, host = self._addresses.pop(0)
            try:
                self._socket = _new_socket(family)
                self._socket.connect((host, self._port))
            except BlockingIOError:
                pass
            except OSError as error:
                self._code = self._code or error.errno or 0
                continue
            return self._session.loop.watch(self._socket.fileno(), self._finish, writing=True)
        self._session.forget(self._number)
        failure = Failure("file", code=self._code)
        return self._session.send(protocol.FAILED, self._number, failure.payload)

    def handle(self, kind: int, payload: bytes) -> None:
        if kind == protocol.DISCARD:
            self.stop(lambda all_gone: None)
        else:
            self._early.append((kind, payload))

    def stop(self, done: Callable[[bool], None]) -> None:
        self._session.loop.unwatch(self._socket.fileno())
        reset(self._socket)
        self._session.forget(self._number)
        done(True)

    abandon = stop

    def _finish(self) -> None:
        self._session.loop.unwatch(self._socket.fileno())
        if code := self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self._code = self._code or code
            self._socket.close()
            self.start()
        else:
            tunnel = Tunnel(self._session, self._number, self._socket)
            self._session.calls[self._number] = tunnel
            for frame in self._early:
                tunnel.handle(*frame)


class Listener:
    """Tells the client of each connection, which then takes it with a call of its own."""

    def __init__(self, session: Session, number: int, port: int) -> None:
        self._session, self._number = session, number
        self._waiting: list[socket.socket] = []
        try:
            self._socket = _new_socket(socket.AF_INET)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self._socket.bind(("127.0.0.1", port))
            self._socket.listen(_BACKLOG)
        except OSError as error:
            raise Failure("file", code=error.errno or 0) from None
        session.send(protocol.STARTED, number, protocol.pack(self._socket.getsockname()[1]))
        self._watch()

    def take(self) -> socket.socket:
        if not self._waiting:
            raise Failure("file", code=errno.ECONNRESET)
        self._watch()
        return self._waiting.pop(0)

    def handle(self, kind: int, payload: bytes) -> None:
        if kind == protocol.DISCARD:
            self.stop(lambda all_gone: None)

    def stop(self, done: Callable[[bool], None]) -> None:
        self._session.loop.cancel(self._watch)
        self._session.loop.unwatch(self._socket.fileno())
        self._socket.close()
        for connection in self._waiting:
            reset(connection)
        self._session.forget(self._number)
        done(True)

    abandon = stop

    def _watch(self) -> None:
        self._session.loop.watch(self._socket.fileno(), self._accept)

    def _accept(self) -> None:
        try:
            system.require_spare_descriptors()
            self._waiting.append(system.accept(self._socket))
        except OSError:  # connections wait in the backlog until there is room
            self._session.loop.unwatch(self._socket.fileno())
            self._session.loop.call_later(_RETRY_SECONDS, self._watch)
        else:
            self._session.send(protocol.STDOUT, self._number, b".")
            if len(self._waiting) >= _MOST_WAITING:
                self._session.loop.unwatch(self._socket.fileno())
