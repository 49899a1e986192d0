"""Making the launcher PID 1 of a sandbox that Sandline made.

`kill -9 -1` kills every process but the caller and PID 1. So as PID 1 the launcher survives it, and
the client resumes on a new connection.

Such a sandbox starts with a shell as PID 1, whose variable SANDLINE_0 starts with "init". On
SIGPROF, that shell runs what has been written to its descriptor 4. It may set two variables:

    sl_watcher   a child that watches descriptor 3, at whose end the sandbox must stop
    sl_command   the sandbox's own command, which stops the sandbox if it fails
"""

from __future__ import annotations

import os
import select
import sys
import time

from .system import environment, send_signal, signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .loop import Loop
    from .process_trees import ProcessTrees

_INBOX, _LIFELINE = "/proc/1/fd/4", 3
_READY_SECONDS, _READ_SECONDS = 5, 20
_KILLED = 128


def promote(tag: bytes, program: str, boot: str, payload: bytes) -> bool:
    """Ask PID 1 to become a launcher, and return whether it could be asked."""
    if not environment(1).get(b"SANDLINE_0", b"").startswith(b"init"):
        return False
    give_up = time.monotonic() + _READY_SECONDS
    while not os.path.exists(_INBOX) and time.monotonic() < give_up:
        time.sleep(0.005)
    try:
        reading, writing = os.pipe()
        python = program if "/" in program else sys.executable
        words = " ".join(
            "'" + word.replace("'", "'\\''") + "'" for word in (python, "-IS", "-c", boot)
        )
        script = (
            f"unset SANDLINE_0; export {tag.decode()}=launcher\n"
            f'exec {words} 0 "${{sl_watcher-}}" "${{sl_command-}}" '
            f"</proc/{os.getpid()}/fd/{reading} 4<&-\n"
        )
        with open(_INBOX, "ab", buffering=0) as inbox:
            inbox.write(os.fsencode(script))
        os.kill(1, signal.SIGPROF)
        # PID 1 opens the reading end through /proc, so that stays open here.
        with open(writing, "wb", buffering=0) as pipe:
            os.set_blocking(writing, False)
            while payload and select.select([], [pipe], [], _READ_SECONDS)[1]:
                payload = payload[pipe.write(payload) or 0 :]
    except OSError:
        return False
    return True


def has_own_command() -> bool:
    return bool(sys.argv[3])


def take_over_duties(loop: Loop, trees: ProcessTrees) -> None:
    """Do what the shell was doing as PID 1."""
    watcher, command = sys.argv[2:4]

    def on_exit(pid: int, status: int) -> None:
        nonlocal command
        if str(pid) == command:
            command = ""
            if 0 < status <= _KILLED:
                os._exit(status)

    trees.on_other_exit = on_exit
    if watcher:
        send_signal(int(watcher), signal.SIGKILL)
        loop.watch(_LIFELINE, lambda: os._exit(0))
