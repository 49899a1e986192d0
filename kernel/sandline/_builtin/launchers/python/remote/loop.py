"""A small event loop. Importing asyncio would take longer than all the rest of the start-up."""

from __future__ import annotations

import select
from time import monotonic

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Callback = Callable[[], object]

_LONGEST_WAIT = 3600.0


class Loop:
    def __init__(self) -> None:
        self._poller = select.epoll()
        self._watchers: dict[int, Callback] = {}
        self._timers: dict[Callback, float] = {}
        self._next_timer = float("inf")

    @property
    def watched(self) -> int:
        return len(self._watchers)

    def watch(self, descriptor: int, callback: Callback, *, writing: bool = False) -> None:
        """Call `callback` whenever the descriptor may be ready."""
        if descriptor not in self._watchers:
            self._poller.register(descriptor, select.EPOLLOUT if writing else select.EPOLLIN)
        self._watchers[descriptor] = callback

    def unwatch(self, descriptor: int) -> None:
        if self._watchers.pop(descriptor, None):
            self._poller.unregister(descriptor)

    def call_later(self, seconds: float, callback: Callback) -> None:
        """Call `callback` once. If it is already scheduled, this replaces its time."""
        self._timers[callback] = when = monotonic() + seconds
        self._next_timer = min(self._next_timer, when)

    def cancel(self, callback: Callback) -> None:
        self._timers.pop(callback, None)

    def run_once(self) -> None:
        """Wait for events, and handle descriptors before timers."""
        timeout = min(max(self._next_timer - monotonic(), 0), _LONGEST_WAIT)
        for descriptor, _ in self._poller.poll(timeout):
            if callback := self._watchers.get(descriptor):
                callback()
        now = monotonic()
        if now >= self._next_timer:
            for due in [callback for callback, when in self._timers.items() if when <= now]:
                # An earlier callback may have moved or cancelled it.
                if self._timers.get(due, _LONGEST_WAIT + now) <= now:
                    del self._timers[due]
                    due()
            self._next_timer = min(self._timers.values(), default=float("inf"))
