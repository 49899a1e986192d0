"""One client's calls. A session lasts until the client closes it or is given up for lost."""

from __future__ import annotations

import os
from time import monotonic

from . import protocol
from .accounts import Account
from .command import Command
from .failure import Failure
from .file_call import FileCall
from .memory import find_kill_count, return_free_memory
from .protocol import DONE, FAILED, Endpoint
from .spawn import enter
from .system import variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .loop import Loop
    from .ports import Dial, Listener
    from .process_trees import ProcessTrees
    from .settings import Settings
    from .spawn import Spawner
    from .tunnel import Tunnel
    from .wire import Wire

_BATCH_SECONDS = 0.005
_IDLE_SECONDS = 0.5


class Session:
    def __init__(
        self,
        loop: Loop,
        trees: ProcessTrees,
        spawner: Spawner,
        settings: Settings,
        endpoint: Endpoint,
        on_close: Callable[[int], None],
    ) -> None:
        self.loop, self.trees, self.spawner, self.settings = loop, trees, spawner, settings
        self.environment = settings["environment"]
        self.kill_count = find_kill_count() if settings["has_private_root"] else None
        self.endpoint = endpoint
        self._wire: Wire | None = None
        self.heard_at = self._spoke_at = monotonic()
        self._on_close = on_close
        self.calls: dict[int, Command | FileCall | Tunnel | Dial | Listener] = {}
        self._waiting_for_room: dict[Callable[[], None], None] = {}
        self._has_turn: Callable[[], None] | None = None
        self._must_flush = True
        self._is_batching = False

    # For calls

    def send(self, kind: int, call: int, payload: bytes = b"", *, can_wait: bool = False) -> None:
        """`can_wait` holds the frame for a moment, so that a short command needs only one write."""
        self.endpoint.send(kind, call, payload)
        if not can_wait:
            self._hurry()
        elif not self._is_batching:
            self._is_batching = True
            self.loop.call_later(_BATCH_SECONDS, self._hurry)

    def ping(self) -> None:
        if not self.endpoint.awaits_reply:
            self.endpoint.ping()
            self._hurry()

    def take_turn(self, retry: Callable[[], None]) -> int:
        """Return how much data may be sent now. If none, `retry` is called when its turn comes."""
        is_next = not self._waiting_for_room or retry == self._has_turn
        if is_next and (room := self.endpoint.room):
            self._has_turn = None
            return room
        self._waiting_for_room[retry] = None
        return 0

    def forget(self, call: int) -> None:
        self.calls.pop(call, None)
        if not self.calls:
            self.loop.call_later(_IDLE_SECONDS, return_free_memory)

    def account(self, user: bytes) -> Account | None:
        like_an_engine = self.settings["transport_has_users"]
        return Account(os.fsdecode(user), self.environment, like_an_engine) if user else None

    def enter(self, directory: bytes, account: Account | None) -> None:
        """Change to a directory, or with none to the sandbox's own.

        As with su, another user may work in the sandbox's directory without a way to it from /.
        """
        if directory:
            return enter(directory, account)
        try:
            return enter(self.settings["directory"], None)
        except Failure:
            if self.settings["directory_descriptor"] < 0:
                raise
        return enter(b"/proc/self/fd/%d" % self.settings["directory_descriptor"], None)

    # For the server

    def attach(self, wire: Wire) -> None:
        self._wire, self.heard_at = wire, monotonic()
        self._hurry()

    def detach(self) -> None:
        if self._wire:
            self._wire.close()
            self._wire = None

    @property
    def has_said_everything(self) -> bool:
        """Whether the connection can be closed without losing a frame."""
        if self._wire and self._wire.is_terminal:  # which may drop its last output
            return self.endpoint.all_acknowledged
        return not self._wire or (self._wire.is_drained and self.endpoint.all_written)

    def receive(self, data: bytes) -> None:
        self.heard_at = now = monotonic()
        # On a slow connection, the client's ping can be stuck behind a long frame.
        if now - self._spoke_at > self.settings["keepalive"]:
            self.endpoint.acknowledge()
        for kind, call, payload in self.endpoint.receive(data, now):
            try:
                self._handle(kind, call, payload)
            except Failure as failure:
                self.forget(call)
                self.send(FAILED, call, failure.payload)
        while self._waiting_for_room and self.endpoint.room:
            self._has_turn = retry = next(iter(self._waiting_for_room))
            del self._waiting_for_room[retry]
            retry()
        self._has_turn = None
        self._must_flush |= not self._is_batching

    def flush(self) -> None:
        if self._must_flush and self._wire:
            self._must_flush = self._is_batching = False
            self.loop.cancel(self._hurry)
            if pieces := self.endpoint.take_outgoing(now := monotonic()):
                self._spoke_at = now
                self._wire.write(b"".join(pieces))

    def abandon_calls(self, done: Callable[[bool], None]) -> None:
        """Stop every call that is under way. Background processes are left running."""
        _all_of([call.abandon for call in self.calls.values()], done)

    def kill_everything(self, done: Callable[[bool], None]) -> None:
        transfers = [call.stop for call in self.calls.values() if isinstance(call, FileCall)]
        _all_of([self.trees.kill_all, *transfers], done)

    def confirm(self, call: int, all_gone: bool) -> None:
        if all_gone:
            self.send(DONE, call)
        else:
            self.send(FAILED, call, Failure("survivors").payload)

    def _hurry(self) -> None:
        self._must_flush = True

    def _handle(self, kind: int, number: int, payload: bytes) -> None:
        if kind in (protocol.RUN, protocol.FILE):
            self.calls[number] = call = (Command if kind == protocol.RUN else FileCall)(
                self, number
            )
            call.start(payload.split(b"\0"))
        elif kind == protocol.KILL:
            self._kill(int(payload), lambda all_gone: self.confirm(number, all_gone))
        elif kind == protocol.CLOSE:
            self._on_close(number)
        elif kind == protocol.ENVIRONMENT:
            self.environment = variables(payload.split(b"\0"))
        elif kind in (protocol.START_JOB, protocol.LIST_JOBS, protocol.REMOVE_LOST_JOB):
            self._handle_job(kind, number, payload.split(b"\0"))
        elif kind == protocol.SOCKET:
            self._handle_socket(number, *payload.decode().split("\0"))
        elif number in self.calls:
            self.calls[number].handle(kind, payload)

    def _handle_job(self, kind: int, number: int, fields: list[bytes]) -> None:
        from . import jobs  # compiled on first use, so that connecting is faster

        if kind == protocol.START_JOB:
            jobs.start(self, number, fields)
        elif kind == protocol.LIST_JOBS:
            self.send(DONE, number, jobs.listing())
        else:
            jobs.remove_lost(self, fields[0].decode())
            self.send(DONE, number)

    def _handle_socket(self, number: int, kind: str, address: str) -> None:
        from . import jobs
        from .ports import Dial, Listener
        from .tunnel import Tunnel

        if kind == "job":
            self.calls[number] = Tunnel(self, number, jobs.connect(address))
        elif kind == "port":
            self.calls[number] = dial = Dial(self, number, int(address))
            dial.start()
        elif kind == "listen":
            self.calls[number] = Listener(self, number, int(address))
        elif isinstance(listener := self.calls.get(int(address)), Listener):
            self.calls[number] = Tunnel(self, number, listener.take())
        else:
            raise Failure("file")

    def _kill(self, number: int, done: Callable[[bool], None]) -> None:
        if not number:
            self.kill_everything(done)
        elif number in self.calls:
            self.calls[number].stop(done)
        elif tree := self.trees.get(number):  # what a finished command left
            self.trees.kill([tree], done)
        else:
            done(True)


def _all_of(
    actions: list[Callable[[Callable[[bool], None]], None]], done: Callable[[bool], None]
) -> None:
    """Start the actions, and tell `done` when the last has finished whether all succeeded."""
    outcomes = []

    def note(outcome: bool) -> None:
        outcomes.append(outcome)
        if len(outcomes) > len(actions):
            done(all(outcomes))

    for action in actions:
        action(note)
    note(True)
