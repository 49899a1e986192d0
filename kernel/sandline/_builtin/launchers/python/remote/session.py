"""One client's calls. A session lasts until the client closes it or is given up for lost."""

from __future__ import annotations

import os
from time import monotonic

from .accounts import Account
from .failure import Failure
from .memory import find_kill_count, return_free_memory
from .protocol import DONE, FAILED, Endpoint
from .spawn import enter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Protocol

    from .loop import Loop
    from .process_trees import ProcessTrees
    from .settings import Settings
    from .spawn import Spawner
    from .wire import Wire

    class Call(Protocol):
        def handle(self, kind: int, payload: bytes) -> None: ...
        def stop(self, done: Callable[[bool], None]) -> None: ...
        def abandon(self, done: Callable[[bool], None]) -> None: ...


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
        self.on_close = on_close
        self.calls: dict[int, Call] = {}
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

    def receive(self, data: bytes, handle: Callable[[Session, int, int, bytes], None]) -> None:
        self.heard_at = now = monotonic()
        # On a slow connection, the client's ping can be stuck behind a long frame.
        if now - self._spoke_at > self.settings["keepalive"]:
            self.endpoint.acknowledge()
        for kind, call, payload in self.endpoint.receive(data, now):
            try:
                handle(self, kind, call, payload)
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

    def confirm(self, call: int, all_gone: bool) -> None:
        if all_gone:
            self.send(DONE, call)
        else:
            self.send(FAILED, call, Failure("survivors").payload)

    def _hurry(self) -> None:
        self._must_flush = True
