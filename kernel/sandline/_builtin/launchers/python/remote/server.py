"""The launcher itself. It serves one session at a time, and outlives it if processes remain."""

from __future__ import annotations

import os
import sys
from time import monotonic

from . import dispatch, handover
from .greeting import greet
from .loop import Loop
from .memory import reuse_free_memory
from .process_trees import ProcessTrees
from .protocol import Damaged, Endpoint
from .session import Session
from .spawn import Spawner
from .system import send_signal, signal
from .wire import Wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .marks import Marks
    from .settings import Settings
    from .system import socket

_KILLED_SECONDS = 30
"""How long PID 1 waits for its client after a command has killed the connection."""
_SETTLE_SECONDS = 0.25
_LAST_WORDS_SECONDS = 5


class Server:
    def __init__(self, marks: Marks, listener: socket.socket | None, owns_all: bool) -> None:
        self.loop = Loop()
        self.trees = ProcessTrees(self.loop, marks, owns_all)
        self._spawner = Spawner(marks)
        self._is_first_process = os.getpid() == 1
        self._session: Session | None = None
        self._attempt = 0
        self._cleaning = 0
        """How many lost sessions still have calls to stop."""
        self._waiting: tuple[list[int], Settings] | None = None
        self._shell = 0
        """The shell that started us, which keeps the first connection open."""
        self._stub: socket.socket | None = None
        """Leads to the process that keeps a later connection open."""
        self._is_closed = self._only_drains = False
        self._listener = listener
        if self._listener:
            self.loop.watch(self._listener.fileno(), self._accept)

    def run(self) -> None:
        reuse_free_memory()
        self.trees.reap()
        while self._is_first_process or self._has_work:
            if self._session:
                self._session.flush()
            if self._is_closed and self._session and self._session.has_said_everything:
                self._end_session()
                self.loop.call_later(0, self._dismiss_shell)
            else:
                self.loop.run_once()

    @property
    def _has_work(self) -> bool:
        if self._session or self._cleaning:
            return True
        return self.loop.watched > 1 if self._only_drains else not self.trees.is_empty

    def serve_first(
        self, descriptors: list[int], settings: Settings, endpoint: Endpoint, shell: int
    ) -> None:
        """Start a session on the connection that started this launcher."""
        self._shell, self._attempt = shell, settings["attempt"]
        self._start_session(descriptors, settings, endpoint)

    def _serve_waiting(self) -> None:
        """Start a session on a later connection, once the last session's commands are gone."""
        if self._waiting and not self._cleaning:
            (descriptors, settings), self._waiting = self._waiting, None
            self._start_session(descriptors, settings, greet(descriptors[1], settings))

    def _start_session(
        self, descriptors: list[int], settings: Settings, endpoint: Endpoint
    ) -> None:
        self.loop.cancel(self._expire)
        if settings["resumes"]:  # the client wanted another session, so it will not wait for this
            settings["resume"] = 0
        self._session = Session(
            self.loop, self.trees, self._spawner, settings, endpoint, self._close
        )
        self._attach(self._session, descriptors)

    def _attach(self, session: Session, descriptors: list[int]) -> None:
        session.attach(Wire(self.loop, descriptors, self._receive, self._on_break))
        if self._stub:
            self.loop.watch(self._stub.fileno(), self._check_stub)
        self._check_lease()

    def _accept(self) -> None:
        if not (self._listener and (accepted := handover.accept(self._listener))):
            return None
        stub, descriptors, settings = accepted
        if settings["attempt"] < self._attempt:
            stub.close()
            return _close_all(descriptors)
        self._attempt = settings["attempt"]
        session = self._session
        if session and settings["resumes"] == session.settings["attempt"] and self._may_go_on():
            self._disconnect()
            self._dismiss_shell()
            self.loop.cancel(self._lose)
            self._stub = stub
            greet(descriptors[1], settings, resumed=session.endpoint)
            return self._attach(session, descriptors)
        _close_all(self._waiting[0] if self._waiting else [])
        self._waiting = None
        self._lose()
        self._stub, self._waiting = stub, (descriptors, settings)
        return self._serve_waiting()

    def _may_go_on(self) -> bool:
        """Without `resume`, a session outlasts a killed stub, but never a broken link."""
        if self._stub and self._session and not self._session.settings["resume"]:
            return handover.has_hung_up(self._stub, within=_SETTLE_SECONDS)
        return True

    def _receive(self, data: bytes) -> None:
        try:
            if self._session:
                self._session.receive(data, dispatch.handle)
        except Damaged:
            self._on_break()

    def _on_break(self) -> None:
        if self._session and self._session.settings["resume"]:
            self._await_client()
        elif self._session and self._stub and self._is_first_process:
            # If a command killed the stub, the engine may have noticed before we do.
            self._session.detach()
            self.loop.call_later(_SETTLE_SECONDS, self._lose)
        else:
            self._lose()

    def _check_stub(self) -> None:
        """If the stub is gone, something in the sandbox killed it, and the client will be back."""
        if self._stub and handover.has_hung_up(self._stub):
            self._await_client()

    def _await_client(self) -> None:
        """Keep the session's calls going without a connection."""
        seconds = self._session.settings["resume"] if self._session else 0
        self._disconnect()
        self.loop.call_later(0, self._dismiss_shell)
        self.loop.call_later(max(seconds, _KILLED_SECONDS * self._is_first_process), self._lose)

    def _check_lease(self) -> None:
        if self._session and (lease := self._session.settings["lease"]):
            patience = max(lease, self._session.settings["resume"])
            if (left := self._session.heard_at + patience - monotonic()) > 0:
                self.loop.call_later(left, self._check_lease)
            else:
                self._lose()

    def _disconnect(self) -> None:
        if self._session:
            self._session.detach()
        if self._stub:
            self.loop.unwatch(self._stub.fileno())
            self._stub.close()
            self._stub = None

    def _dismiss_shell(self) -> None:
        """End the first connection. This runs from a timer, so if we exit instead, it reaps us."""
        if self._shell and self._shell == os.getppid():
            send_signal(self._shell, signal.SIGKILL)
        if not self._is_first_process:
            os.dup2(2, sys.stderr.fileno(), inheritable=False)  # which is /dev/null

    def _end_session(self) -> None:
        self._disconnect()
        self._session = None
        self.loop.cancel(self._lose)

    def _lose(self) -> None:
        """Kill the session's commands. Background processes get one more lease."""
        session = self._session
        self._end_session()
        if not session:
            return

        def cleaned(all_gone: bool) -> None:
            self._cleaning -= 1
            self.loop.call_later(0, self._dismiss_shell)
            if self._waiting:
                self._serve_waiting()
            elif not session.settings["keep_background"]:
                self.loop.call_later(session.settings["lease"], self._expire)
            elif not session.settings["lease"]:
                self._stop_listening()

        self._cleaning += 1
        dispatch.abandon_calls(session, cleaned)

    def _expire(self) -> None:
        def give_up(all_gone: bool) -> None:
            if not (all_gone or self._session):
                self._stop_listening()

        self.trees.kill_all(give_up)

    def _stop_listening(self) -> None:
        """From now on, only keep background processes from getting SIGPIPE."""
        self._only_drains = True
        if self._listener:
            self.loop.unwatch(self._listener.fileno())
            self._listener.close()
            self._listener = None

    def _close(self, call: int) -> None:
        session = self._session
        assert session

        def confirm(all_gone: bool) -> None:
            if session is self._session:
                self._is_closed = True
                self._stop_listening()
                session.confirm(call, all_gone)
                session.ping()
                self.loop.call_later(_LAST_WORDS_SECONDS, self._lose)

        if session.settings["keep_background"]:
            dispatch.abandon_calls(session, confirm)
        else:
            dispatch.kill_everything(session, confirm)


def _close_all(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
