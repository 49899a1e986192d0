"""The process that runs one job, keeps its output and status, and answers clients.

A client connects, sends one line, and reads the answer until the socket closes.

    describe         start time, status, timed out, bytes dropped of each stream, argv...
    wait             the same, once the job has ended
    stdout, stderr   the stream, from the oldest byte that is kept. It goes on until the job ends.
    signal NAME      nothing
    terminate        whether every process is gone
    remove           the same, and then the job is forgotten

An answer is a series of records: an offset, a size and that many bytes. An empty record ends it, so
the client can tell a complete answer from a killed supervisor.
"""

from __future__ import annotations

import os

from . import system
from .failure import Failure
from .loop import Loop
from .pipes import unread
from .process_trees import ProcessTrees
from .protocol import JOB_RECORD, pack
from .spawn import NotExecutable, Spawner
from .system import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from .marks import Marks
    from .program import Program
    from .system import socket

    Answer = Iterator[tuple[int, bytes] | None]
    """Records, or None while there is nothing to say yet."""

_CHUNK = 128 << 10
_LONGEST_REQUEST = 100
_BACKLOG = 1024
_CHECK_SECONDS = 5


class _Log:
    """The last `limit` bytes of a stream. It is always read, so it never blocks the job."""

    def __init__(self, loop: Loop, descriptor: int, limit: int, on_data: Callable[[], None]):
        self.dropped = 0
        self._kept = bytearray()
        self._has_ended = False
        self._loop, self._descriptor, self._limit, self._on_data = loop, descriptor, limit, on_data
        os.set_blocking(descriptor, False)
        loop.watch(descriptor, self._read)

    def end(self) -> None:
        """Take what the exited command left. What background processes add is discarded."""
        if size := unread(self._descriptor):
            self._read(size)
        self._has_ended = True

    def follow(self) -> Answer:
        offset = 0
        while True:
            offset = max(offset, self.dropped)
            start = offset - self.dropped
            if data := bytes(self._kept[start : start + _CHUNK]):
                yield offset, data
                offset += len(data)
            elif self._has_ended:
                yield offset, b""
            else:
                yield None

    def _read(self, size: int = _CHUNK) -> None:
        try:
            data = os.read(self._descriptor, size)
        except BlockingIOError:
            return
        if not data:
            self._loop.unwatch(self._descriptor)
        elif not self._has_ended:
            self._kept += data
            self._on_data()  # first, so that a reader who keeps up loses nothing to a small limit
            excess = max(len(self._kept) - self._limit, 0)
            del self._kept[:excess]
            self.dropped += excess


class Supervisor:
    def __init__(
        self, listener: socket.socket, path: str, started: float, max_output: int, expiry: float
    ) -> None:
        self._path, self._max_output, self._expiry = path, max_output, expiry
        self._started = started
        self._loop = Loop()
        self._clients: set[_Client] = set()
        self._logs: dict[bytes, _Log] = {}
        self._status: int | None = None
        self._timed_out = self._is_over = False
        self._listen(listener)
        self._loop.call_later(_CHECK_SECONDS, self._restore_socket)

    def start(
        self, program: Program, environment: dict[bytes, bytes], marks: Marks, timeout: float
    ) -> None:
        self._argv = program.argv
        try:
            self._trees = ProcessTrees(self._loop, marks, owns_all=True)
            self._tree = tree = self._trees.prepare(1, self._check)
            theirs = []
            for name in (b"stdout", b"stderr"):
                ours, end = os.pipe()
                self._logs[name] = _Log(self._loop, ours, self._max_output, self._notify)
                theirs.append(end)
            spawn = Spawner(marks).spawn
            pid = spawn(tree, program.argv, environment, [None, *theirs], program.account, False)
        except NotExecutable as error:
            os.write(theirs[1], error.message)
            tree.status = error.status
        except OSError as error:
            raise Failure("resources", code=error.errno or 0) from None
        else:
            self._trees.add(tree, pid)
        for end in theirs:
            os.close(end)
        os.chdir("/")
        if timeout:
            self._loop.call_later(timeout, self._time_out)
        self._check()

    def run(self) -> None:
        while self._clients or not self._is_over:
            self._loop.run_once()

    def _listen(self, listener: socket.socket) -> None:
        listener.listen(_BACKLOG)  # from here, so that clients learn this process's id
        listener.setblocking(False)
        self._listener: socket.socket | None = listener
        self._loop.watch(listener.fileno(), self._accept)

    def _restore_socket(self) -> None:
        """Something that cleans /tmp may have deleted it."""
        self._loop.call_later(_CHECK_SECONDS, self._restore_socket)
        if self._listener and not os.path.lexists(self._path):
            try:
                listener = system.private_socket(self._path)
            except OSError:
                return
            self._loop.unwatch(self._listener.fileno())
            self._listener.close()
            self._listen(listener)

    def _time_out(self) -> None:
        self._timed_out = True
        self._trees.kill_all(lambda all_gone: None)

    def _check(self) -> None:
        if self._tree.status is None or self._status is not None:
            return
        self._loop.cancel(self._time_out)
        if not self._tree.kills:
            for log in self._logs.values():
                log.end()
            self._status = self._tree.status
            self._loop.call_later(self._expiry, self._remove)
            self._notify()

    def _remove(self, done: Callable[[bool], None] = lambda all_gone: None) -> None:
        """Clients that are already reading may finish."""

        def finish(all_gone: bool) -> None:
            self._is_over = True
            done(all_gone)

        if self._listener:
            self._loop.unwatch(self._listener.fileno())
            system.remove(self._path)
            self._listener.close()
            self._listener = None
        self._trees.kill_all(finish)

    def _notify(self) -> None:
        for client in list(self._clients):
            client.send()

    def _accept(self) -> None:
        try:
            if self._listener:
                connection = system.accept(self._listener)
                if system.peer(connection)[1] == os.geteuid():
                    self._clients.add(_Client(self._loop, connection, self._answer, self._clients))
        except OSError:  # the client has gone, or it finds its socket closed
            return

    def _answer(self, verb: bytes, argument: bytes = b"") -> Answer:
        if verb in self._logs:
            yield from self._logs[verb].follow()
        elif verb in (b"describe", b"wait"):
            while verb == b"wait" and self._status is None:
                yield None
            status = "" if self._status is None else self._status
            dropped = [log.dropped for log in self._logs.values()]
            yield 0, pack(self._started, status, int(self._timed_out), *dropped, *self._argv)
        elif verb in (b"terminate", b"remove"):
            outcome: list[bool] = []

            def done(all_gone: bool) -> None:
                outcome.append(all_gone)
                self._notify()

            self._loop.cancel(self._time_out)
            (self._remove if verb == b"remove" else self._trees.kill_all)(done)
            while not outcome:
                yield None
            yield 0, pack(int(outcome[0]))
        elif verb == b"signal" and self._tree.status is None:
            name = "SIG" + argument.decode(errors="replace")
            system.send_signal(-self._tree.pid, getattr(signal, name, 0))
        yield 0, b""


class _Client:
    def __init__(
        self,
        loop: Loop,
        connection: socket.socket,
        answer: Callable[..., Answer],
        clients: set[_Client],
    ) -> None:
        self._loop, self._connection, self._clients = loop, connection, clients
        self._make_answer = answer
        self._request = self._pending = b""
        self._answer: Answer | None = None
        self._is_complete = False
        connection.setblocking(False)
        self._writing = os.dup(connection.fileno())  # the loop has one callback for each descriptor
        loop.watch(connection.fileno(), self._receive)

    def send(self) -> None:
        try:
            while self._answer and (self._pending or not self._is_complete):
                if not self._pending:
                    if not (record := next(self._answer)):
                        return self._loop.unwatch(self._writing)
                    offset, data = record
                    self._pending = JOB_RECORD.pack(offset, len(data)) + data
                    self._is_complete = not data
                self._pending = self._pending[os.write(self._writing, self._pending) :]
        except BlockingIOError:
            return self._loop.watch(self._writing, self.send, writing=True)
        except OSError:
            return self._close()
        return self._close() if self._is_complete else None

    def _receive(self) -> None:
        try:
            data = self._connection.recv(_LONGEST_REQUEST)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._request += data
        if not data or self._answer or len(self._request) > _LONGEST_REQUEST:
            self._close()
        elif self._request.endswith(b"\n"):
            self._answer = self._make_answer(*self._request[:-1].split(b" ", 1))
            self.send()

    def _close(self) -> None:
        if self in self._clients:
            self._clients.remove(self)
            self._loop.unwatch(self._writing)
            self._loop.unwatch(self._connection.fileno())
            os.close(self._writing)
            self._connection.close()
