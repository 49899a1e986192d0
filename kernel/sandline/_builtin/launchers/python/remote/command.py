"""One command, from the client's request to its exit status."""

from __future__ import annotations

import fcntl
import os
import termios
from struct import pack as pack_struct
from time import monotonic

from . import protocol
from .deadline import Deadline
from .failure import Failure
from .memory import MemoryWatch
from .pipes import Input, Output
from .program import Program
from .protocol import DONE, FAILED, STARTED, STDERR, STDOUT, pack
from .spawn import NotExecutable
from .system import Status, send_signal, signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .session import Session

_LATE_SECONDS = 1.0
"""An exit that is first seen this long after the deadline is not known to have been in time."""
_HANG_UP_SECONDS = 4
_MOST_REPORTED = 100


class Command:
    def __init__(self, session: Session, number: int) -> None:
        self._session = session
        self._number = number
        self._tree = session.trees.prepare(number, self._advance)
        self._input: Input | None = None
        self._outputs: dict[int, Output] = {}
        self._deadline: Deadline | None = None
        self._timed_out = self._is_expiring = self._is_finished = False
        self._slave: int | None = None
        self._waiting_for_exit: list[Callable[[bool], None]] = []

    def start(self, fields: list[bytes]) -> None:
        timeout, columns, rows, has_input, is_launcher, *rest = fields
        session, has_terminal = self._session, bool(columns)
        program = Program(session, rest)
        self._tree.is_launcher = bool(is_launcher)
        self._memory = MemoryWatch(session.kill_count) if session.kill_count else None
        theirs: list[int | None] = [None] * 3
        try:
            if has_terminal:
                self._open_terminal(theirs, int(columns), int(rows))
            else:
                self._open_pipes(theirs, bool(has_input))
            environment = program.enter_directory()
            pid = session.spawner.spawn(
                self._tree, program.argv, environment, theirs, program.account, has_terminal
            )
        except NotExecutable as error:
            os.write(theirs[2] or 0, error.message)
            self._tree.status = error.status
        except BaseException as error:
            self._release()
            if isinstance(error, OSError):
                raise Failure("resources", code=error.errno or 0) from None
            raise
        else:
            session.trees.add(self._tree, pid)
        finally:
            os.chdir("/")
            for descriptor in set(theirs):
                if descriptor is not None:
                    os.close(descriptor)
        self._started_at = monotonic()
        session.send(STARTED, self._number, _identity(self._tree.pid), can_wait=not has_input)
        if timeout:
            self.handle(protocol.TIMEOUT, timeout)
        self._advance()

    def _open_pipes(self, theirs: list[int | None], has_input: bool) -> None:
        if has_input:
            theirs[0], ours = os.pipe()
            self._input = Input(self._session, self._number, ours, is_terminal=False)
        for index, kind in ((1, STDOUT), (2, STDERR)):
            ours, theirs[index] = os.pipe()
            self._outputs[kind] = Output(self._session, self._number, kind, ours, self._advance)
            self._outputs[kind].can_wait = not has_input

    def _open_terminal(self, theirs: list[int | None], columns: int, rows: int) -> None:
        ours, slave = os.openpty()
        theirs[:] = [slave] * 3
        self._input = Input(self._session, self._number, ours, is_terminal=True)
        self._outputs[STDOUT] = Output(
            self._session, self._number, STDOUT, os.dup(ours), self._advance
        )
        # Held until the command exits, or the terminal would end if the command closed its own.
        self._slave = os.dup(slave)
        self._resize(columns, rows)

    def handle(self, kind: int, payload: bytes) -> None:
        if kind == protocol.STDIN and self._input:
            if self._tree.kills:
                self._input.hold_open()
            self._input.feed(payload)
        elif kind == protocol.CREDIT:
            stream, size = map(int, payload.split(b"\0"))
            self._outputs[stream].add_credit(size)
        elif kind == protocol.DISCARD:
            for output in self._outputs.values():
                output.discard()
            self._advance()
        elif self._tree.status is not None:
            return
        elif kind == protocol.TIMEOUT:
            when, outputs = self._started_at + float(payload), list(self._outputs.values())
            self._deadline = Deadline(self._session, when, outputs, self._expire)
            self._deadline.check()
        elif kind == protocol.SIGNAL:
            send_signal(-self._tree.pid, getattr(signal, f"SIG{payload.decode()}"))
        elif kind == protocol.RESIZE:
            self._resize(*map(int, payload.split(b"\0")))

    def stop(self, done: Callable[[bool], None]) -> None:
        """Kill the command's tree. Its stdin stays open until the tree is gone."""
        if self._input and self._tree.is_launcher and self._tree.status is None:
            return self._hang_up(self._input, done)
        if self._input:
            self._input.hold_open()
        self._cancel_deadline()
        return self._session.trees.kill([self._tree], done)

    def _hang_up(self, stdin: Input, done: Callable[[bool], None]) -> None:
        """Leave another sandbox's launcher to clean up by itself, or to wait for its client."""

        def kill() -> None:
            if self._tree.status is None:
                send_signal(self._tree.pid, signal.SIGKILL)

        stdin.close()
        self._waiting_for_exit.append(done)
        self._session.loop.call_later(_HANG_UP_SECONDS, kill)

    def abandon(self, done: Callable[[bool], None]) -> None:
        """The client is gone, so kill the command if it is still running."""
        self.handle(protocol.DISCARD, b"")
        if self._is_finished:
            done(True)
        else:
            self.stop(done)

    def _resize(self, columns: int, rows: int) -> None:
        if self._input and self._input.descriptor is not None:
            size = pack_struct("HHHH", rows, columns, 0, 0)
            fcntl.ioctl(self._input.descriptor, termios.TIOCSWINSZ, size)

    def _expire(self) -> None:
        def report(all_gone: bool) -> None:
            self._is_expiring = False
            if not all_gone and not self._is_finished:
                self._session.send(FAILED, self._number, Failure("survivors").payload)
                self._release()
            self._advance()

        self._timed_out = self._is_expiring = True
        self.stop(report)

    def _advance(self) -> None:
        """Take the next step after the command exits, a kill is over, or an output changes."""
        tree = self._tree
        if self._is_finished:
            if all(output.has_ended for output in self._outputs.values()):
                self._session.forget(self._number)
        elif tree.status is None:
            if self._deadline:
                self._deadline.check()
        elif self._deadline and monotonic() > self._deadline.when + _LATE_SECONDS:
            self._expire()  # something kept the launcher from acting on time, such as SIGSTOP
        elif not (tree.kills or self._is_expiring):
            self._finish(tree.status)
        else:
            self._cancel_deadline()

    def _cancel_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None

    def _finish(self, status: int) -> None:
        killed = self._memory and self._memory.was_killed(status)
        background = map(_identity, self._session.trees.left_by(self._tree)[:_MOST_REPORTED])
        report = pack(
            status, int(self._timed_out), "" if killed is None else int(bool(killed)), *background
        )
        self._session.send(DONE, self._number, report)
        self._close_input()
        for output in self._outputs.values():
            output.finish()
        self._advance()
        for done in self._waiting_for_exit:
            done(True)

    def _close_input(self) -> None:
        self._is_finished = True
        self._cancel_deadline()
        if self._input:
            self._input.close()
        if self._slave is not None:
            os.close(self._slave)
            self._slave = None

    def _release(self) -> None:
        self._close_input()
        for output in self._outputs.values():
            output.discard()


def _identity(pid: int) -> bytes:
    """How the client names a process to a later launcher, should this one be killed."""
    return b"%d:%d" % (pid, Status(pid).start)
