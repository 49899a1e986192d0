"""Killing what an earlier launcher left when it was killed or stopped.

Its orphans went to another parent, so this is the one place that has to look at every process.
"""

from __future__ import annotations

import os
import time

from .marks import Marks
from .system import Family, Status, all_processes, environment, send_signal, signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_GIVE_UP_SECONDS = 10
_POLL_SECONDS = 0.02


def kill_leftovers(
    marks: Marks,
    known_processes: Iterable[bytes] = (),
    only: Iterable[int] | None = None,
    is_launcher_gone: bool = True,
) -> bool:
    """Kill every command's processes, or `only` some commands'. Return whether any was found."""
    spared = {1}
    pid = os.getpid()
    while pid and pid not in spared:
        spared.add(pid)
        pid = Status(pid).parent
    known = {tuple(map(int, identity.split(b":"))) for identity in known_processes}
    interrupted = set(map(Marks.shortened, only or ()))
    keeps_background = only is not None
    # After closing, a launcher stays to read what background processes print.
    spares_launchers = keeps_background and is_launcher_gone

    def is_a_commands(pid: int, status: Status) -> bool:
        if (pid, status.start) in known:
            return True
        number = marks.number_of(pid)
        return number in interrupted if keeps_background else number is not None

    found, give_up = False, time.monotonic() + _GIVE_UP_SECONDS
    while time.monotonic() < give_up:
        statuses = {pid: Status(pid) for pid in all_processes() if pid not in spared}
        alive = {pid: status for pid, status in statuses.items() if status.is_alive}
        ours = [
            pid
            for pid in alive
            if not spares_launchers and environment(pid).get(marks.tag, b"").startswith(b"launcher")
        ]
        # A launcher that was stopped just as it started a command still has that command's marks.
        commands = {pid for pid in alive if pid not in ours and is_a_commands(pid, alive[pid])}
        commands |= {pid for pid, status in alive.items() if status.session in commands}
        if not (commands or ours):
            break
        found |= bool(commands)
        victims = []
        # Stop them all first, or a reader could act on the EOF from its writer's death.
        family = Family()
        children = family.descend([] if keeps_background else ours, spare_jobs=True)
        for pid in [*family.descend(commands), *children]:
            if pid not in spared:
                send_signal(pid, signal.SIGSTOP)
                victims.append(pid)
        known |= {(pid, Status(pid).start) for pid in victims}
        for pid in [*victims, *ours]:
            send_signal(pid, signal.SIGKILL)
        time.sleep(_POLL_SECONDS)
    return found
