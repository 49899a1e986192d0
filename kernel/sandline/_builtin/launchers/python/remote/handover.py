"""Passing a new connection to a launcher that is already running.

The launcher listens on an abstract Unix socket, which needs no file. A process that the client has
just started sends it the connection's descriptors, so no data is copied between them afterwards.
Each end checks that the other belongs to the same user and PID namespace.
"""

from __future__ import annotations

import marshal
import os
import select
import time
from struct import Struct

from . import system
from .system import Status, socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .settings import Settings

_DESCRIPTORS = Struct("ii")
_SEND_SECONDS = 2
_ANSWER_SECONDS = 10
_POLL_SECONDS = 0.005


def _new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)


def _peer(connection: socket.socket) -> int | None:
    """The other end's pid, if we trust it.

    A sandbox that shares our network can reach the socket, and may run as our user.
    """
    pid, uid = system.peer(connection)
    return pid if pid and uid == os.geteuid() and _depth(pid) == _depth("self") else None


def _depth(pid: int | str) -> int:
    """How many PID namespaces lie between the process and /proc's own."""
    line = system.read(f"/proc/{pid}/status").partition(b"\nNSpid:")[2].partition(b"\n")[0]
    return len(line.split())


def listen(tag: bytes) -> socket.socket | None:
    """Return None if another launcher is listening, or if sockets are forbidden."""
    try:
        listener = _new_socket()
        listener.bind(b"\0" + tag)
        listener.listen(16)
        listener.setblocking(False)
    except OSError:
        return None
    return listener


def offer(settings: Settings) -> socket.socket | None:
    """Give our stdin and stdout to a running launcher. It closes the socket when it is done."""
    message = marshal.dumps(settings, 4)  # type: ignore[arg-type]
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, _DESCRIPTORS.pack(0, 1))]
    try:
        connection = _new_socket()
        connection.settimeout(_ANSWER_SECONDS)
        connection.connect(b"\0" + settings["tag"])
        if not (pid := _peer(connection)) or Status(pid).state in "Tt":
            return None
        connection.sendmsg([len(message).to_bytes(4, "big")], rights)
        connection.sendall(message)
        return connection if connection.recv(1) else None
    except OSError:
        return None


def offer_when_listening(settings: Settings) -> socket.socket | None:
    give_up = time.monotonic() + _ANSWER_SECONDS
    while not (connection := offer(settings)) and time.monotonic() < give_up:
        time.sleep(_POLL_SECONDS)
    return connection


def has_hung_up(connection: socket.socket, within: float = 0) -> bool:
    poller = select.poll()
    poller.register(connection.fileno(), select.POLLIN)
    poller.poll(within * 1000)
    try:
        return not connection.recv(1)
    except OSError as error:
        return not isinstance(error, BlockingIOError)


def accept(listener: socket.socket) -> tuple[socket.socket, list[int], Settings] | None:
    descriptors: list[int] = []
    try:
        connection = system.accept(listener)
        if not _peer(connection):
            connection.close()
            return None
        connection.settimeout(_SEND_SECONDS)
        space = socket.CMSG_SPACE(_DESCRIPTORS.size)
        size, rights, _, _ = connection.recvmsg(4, space, socket.MSG_CMSG_CLOEXEC)
        descriptors = [number for *_, data in rights for number in memoryview(data).cast("i")]
        message = b""
        while (left := int.from_bytes(size, "big") - len(message)) and (
            more := connection.recv(left)
        ):
            message += more
        settings = marshal.loads(message)
        if len(descriptors) == 2:
            connection.sendall(b".")
            connection.setblocking(False)
            return connection, descriptors, settings
    except (OSError, EOFError, ValueError, TypeError):
        pass
    for descriptor in descriptors:
        os.close(descriptor)
    return None
