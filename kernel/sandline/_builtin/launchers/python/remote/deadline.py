"""A command's timeout, kept in the sandbox."""

from __future__ import annotations

from time import monotonic

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .pipes import Output
    from .session import Session

_CHECK_SECONDS = 0.1
_SILENCE_SECONDS = 1.0
"""A client that takes longer than this to answer a ping is silent."""


class Deadline:
    """Calls `expire` on time.

    The clock stops while the command is blocked on its output and the client is silent, because
    that delay is the client's fault. A client that answers but does not read is no excuse.
    """

    def __init__(
        self, session: Session, when: float, outputs: list[Output], expire: Callable[[], None]
    ) -> None:
        self.when = when
        self._session = session
        self._outputs = outputs
        self._expire = expire
        self._excused_until = 0.0

    def cancel(self) -> None:
        self._session.loop.cancel(self.check)

    def check(self) -> None:
        """Call this at the start, and whenever an output starts to wait."""
        now, session = monotonic(), self._session
        blocked = [o.held_since or now for o in self._outputs if o.blocks_the_command]
        if blocked:
            session.ping()
            silent_since = max(min(blocked), session.heard_at)
            if now - silent_since > _SILENCE_SECONDS:
                self.when += now - max(silent_since, self._excused_until)
                self._excused_until = now
        # A blocked command is late only once the client has shown that it was not silent.
        if now >= self.when and not (blocked and silent_since < self.when):
            self.cancel()
            self._expire()
        elif any(output.held_since for output in self._outputs):
            session.loop.call_later(_CHECK_SECONDS, self.check)
        else:
            session.loop.call_later(self.when - now, self.check)
