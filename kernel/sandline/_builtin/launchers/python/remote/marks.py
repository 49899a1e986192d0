"""Marks that a command's descendants inherit, so that an orphan can be traced to its command.

Everyday programs drop each of them, but hardly any drops all:

    session           dropped by setsid
    variable          dropped by `env -i`, and hidden by a process that rewrites its title
    limit on locks    reset by su and login; Linux does not enforce it, so it has no other effect
    OOM adjustment    changed by a few daemons; it has too few values to be unique
"""

from __future__ import annotations

import resource

from . import system

_RLIMIT_LOCKS = 10
_NUMBERS = 10**7
_OOM_SLOTS = 32
_LAUNCHER_SIZE = 32 << 20
"""More memory than the launcher uses."""


class Marks:
    def __init__(self, tag: bytes, limit_tag: int, memory: int) -> None:
        self.tag, self.memory = tag, memory
        self._limit_base = limit_tag * _NUMBERS
        self._own_limit = resource.getrlimit(_RLIMIT_LOCKS)[0]
        self._own_adjustment = adjustment("self")
        # The adjustment is in thousandths of the memory. Add just enough that the smallest command
        # is killed before the launcher, since more would favour the machine's other processes.
        lowest = self._own_adjustment + 1 + 1000 * _LAUNCHER_SIZE // memory
        self.adjustments = range(min(lowest, 1000), min(lowest + _OOM_SLOTS, 1001))

    def apply(self, number: int, oom_adjustment: int) -> None:
        """Mark this process, and so the children that it starts next."""
        self._set_limit(self._limit_base + number % _NUMBERS)
        system.write("/proc/self/oom_score_adj", b"%d" % oom_adjustment)

    def remove(self) -> None:
        self._set_limit(self._own_limit)
        system.write("/proc/self/oom_score_adj", b"%d" % self._own_adjustment)

    def _set_limit(self, value: int) -> None:
        try:
            resource.setrlimit(_RLIMIT_LOCKS, (value, resource.RLIM_INFINITY))
        except (OSError, ValueError):  # there is a lower hard limit
            return

    def number_of(self, pid: int) -> int | None:
        """The command that the process's limit or variable names, if either is this sandbox's."""
        limit = system.read(f"/proc/{pid}/limits").partition(b"Max file locks")[2].split()[:1]
        if limit and limit[0].isdigit() and 0 < int(limit[0]) - self._limit_base < _NUMBERS:
            return int(limit[0]) - self._limit_base
        value = system.environment(pid).get(self.tag, b"")
        return int(value) % _NUMBERS if value.isdigit() and len(value) < 20 else None

    @staticmethod
    def shortened(number: int) -> int:
        """A command's number as `number_of` returns it."""
        return number % _NUMBERS


def adjustment(pid: int | str) -> int:
    return int(system.read(f"/proc/{pid}/oom_score_adj") or 0)
