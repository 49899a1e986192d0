"""When to try another connection, and when to give up. This module does no I/O."""

import time

from sandline._builtin.launchers.python.bootstrap import BootOutput, NoPython
from sandline._builtin.launchers.settings import ShellSettings
from sandline._core.errors import (
    ConnectionLost,
    IntegrityError,
    InvalidRequest,
    PluginError,
    SandboxClosed,
)

_MOST_REFUSALS = 5
_KILLED_SECONDS = 15
_SHORTEST_ATTEMPT, _FIRST_PAUSE, _LONGEST_PAUSE = 2, 0.05, 2
_BREAKS = (TimeoutError, ConnectionLost, IntegrityError, ConnectionResetError, BrokenPipeError)


class Retries:
    """A series of attempts to connect, which lasts for `seconds`."""

    def __init__(self, seconds: float) -> None:
        self._ends_at = time.monotonic() + seconds
        self._refusals = 0
        self._pause = 0.0

    def next_pause(self) -> float:
        pause, self._pause = self._pause, min(2 * self._pause or _FIRST_PAUSE, _LONGEST_PAUSE)
        return max(0, min(pause, self._ends_at - time.monotonic()))

    def next_timeout(self) -> float:
        raise NotImplementedError

    def may_retry(self, error: Exception, output: BootOutput) -> bool:
        raise NotImplementedError


class FirstConnection(Retries):
    """Retries only if the connection broke, so that a wrong address or key fails at once."""

    def __init__(self, settings: ShellSettings) -> None:
        self._timeout = settings.options.connect_timeout
        # Unless the caller asked for resume, a host that never answers gets one attempt.
        super().__init__(settings.options.resume or min(settings.resume, self._timeout / 2))

    def next_timeout(self) -> float:
        return self._timeout

    def may_retry(self, error: Exception, output: BootOutput) -> bool:
        has_time = time.monotonic() < self._ends_at
        if isinstance(error, EOFError):
            self._refusals += 1
            # If it had started, it may have met the last launcher while that was being killed.
            return (has_time or output.shell_has_started) and self._refusals < _MOST_REFUSALS
        return has_time and (isinstance(error, _BREAKS) or isinstance(error.__cause__, _BREAKS))


class Outage(Retries):
    """The last attempt starts when the allowance is over, so a shorter outage is always survived.

    `silent` is how long the connection had been silent when it was given up, and `usual` how long
    it takes to open one.
    """

    def __init__(
        self, settings: ShellSettings, silent: float, usual: float, survives_kill_all: bool
    ) -> None:
        options = settings.options
        # The outage may have begun as late as the heartbeat that was never answered.
        seconds = settings.resume - max(0, silent - 2 * options.keepalive)
        super().__init__(max(seconds, _KILLED_SECONDS * survives_kill_all))
        self.is_over = False
        self._resumes, self._survives_kill_all = bool(settings.resume), survives_kill_all
        self._longest = options.connect_timeout
        self._timeout = max(settings.silence, 3 * usual, _SHORTEST_ATTEMPT)
        self._last_timeout = self._timeout

    def next_timeout(self) -> float:
        left = self._ends_at - time.monotonic()
        self.is_over = left <= 0
        timeout = self._last_timeout if self.is_over else min(self._timeout, left + _FIRST_PAUSE)
        return min(timeout, self._longest)

    def may_retry(self, error: Exception, output: BootOutput) -> bool:
        if self.is_over or isinstance(error, InvalidRequest | PluginError | SandboxClosed):
            return False
        if isinstance(error, TimeoutError):
            self._timeout *= 2
        if self._resumes:
            self._refusals += isinstance(error, NoPython) and not self._survives_kill_all
        elif self._survives_kill_all and isinstance(error, EOFError | NoPython):
            self._refusals += not output.shell_has_started
        else:
            return False
        return self._refusals < _MOST_REFUSALS
