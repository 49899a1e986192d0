"""Starts a launcher, or hands the connection to the one that is already running.

Arguments: the pid of the shell that started us, and the name that it ran us by. For PID 1 they are
different; see first_process.py. To refuse, exit with the reason, and the client falls back to sh.
"""

from __future__ import annotations

import os
import sys

from . import handover, system
from .greeting import greet
from .marks import Marks
from .memory import memory_limit
from .system import IGNORED_SIGNALS, signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .settings import Settings
    from .system import socket

_LEAST_MEMORY = 32 << 20


def main(settings: Settings, boot: str, payload: bytes) -> None:
    if os.path.realpath("/proc/self") != f"/proc/{os.getpid()}":
        sys.exit("it needs Linux, with /proc mounted")
    system.rename(b"sandline")  # which `pkill python` and `pkill -f python` miss
    marks = Marks(settings["tag"], settings["limit_tag"], memory := memory_limit())
    if os.getpid() == 1 and sys.argv[1] == "0":
        return _run_as_first_process(marks)

    shell = int(sys.argv[1])
    if memory < _LEAST_MEMORY:
        sys.exit(f"it needs a memory limit of at least {_LEAST_MEMORY >> 20} MiB")
    _look_around(settings, shell)
    stub = _hand_over_to_first_process(settings, boot, payload)
    # Only one process can listen, so a connection that arrives late cannot start a second launcher.
    listener = None if stub else handover.listen(marks.tag)
    if not listener and (stub := stub or handover.offer(settings)):
        os.kill(shell, signal.SIGUSR2)
        return _keep_connection_open(stub, settings)
    return _run(marks, settings, shell, listener)


def _look_around(settings: Settings, shell: int) -> None:
    # Take the variables as the shell got them. sh drops names such as `a.b`, and both Python and
    # the scripts that choose a Python add their own.
    environment = system.environment(shell) or dict(os.environb)
    environment.pop(settings["tag"], None)
    settings["environment"] = environment
    directory = settings["directory"]
    if (directory + b"/").startswith(b"/~/"):
        directory = environment.get(b"HOME", b"") + directory[2:] or b"/"
    try:
        if settings["is_other_user"]:
            settings["directory_descriptor"] = os.open("/proc/self/cwd", os.O_PATH)
        elif settings["is_first"]:
            os.chdir(directory or b".")
            settings["directory"] = os.getcwdb()
    except OSError:
        sys.exit(f"cannot enter {os.fsdecode(directory or b'.')}; create it or correct the target")
    os.chdir("/")


def _hand_over_to_first_process(
    settings: Settings, boot: str, payload: bytes
) -> socket.socket | None:
    if not (settings["is_first"] and settings["is_disposable"]):
        return None
    from .first_process import promote

    is_promoted = promote(settings["tag"], sys.argv[2], boot, payload)
    return handover.offer_when_listening(settings) if is_promoted else None


def _keep_connection_open(stub: socket.socket, settings: Settings) -> None:
    """Wait until the launcher is done with the connection. A shell takes less memory for that."""
    stub.setblocking(True)
    os.dup2(stub.fileno(), 0)
    wait = "trap '' HUP INT TERM; printf sandline 2>/dev/null >/proc/self/comm; read -r line; :"
    try:
        os.execve("/bin/sh", ["sh", "-c", wait], {settings["tag"]: b"launcher"})
    except OSError:
        os.read(0, 1)


def _prepare_process() -> list[int]:
    """Reset what a command must not inherit. Return the descriptors that were stdin and stdout."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals():
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    for number in IGNORED_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    for descriptor in system.open_descriptors():
        os.set_inheritable(descriptor, False)
    # Move the connection away, so that nothing can write to it by accident.
    connection = [os.dup(0), os.dup(1)]
    null = os.open(os.devnull, os.O_RDWR)
    sys.stderr = open(os.dup(null if os.isatty(2) else 2), "w", buffering=1)  # noqa: SIM115
    for descriptor in range(3):
        os.dup2(null, descriptor)
    os.close(null)
    return connection


def _run(marks: Marks, settings: Settings, shell: int, listener: socket.socket | None) -> None:
    if not system.become_subreaper():
        sys.exit("the system does not let it adopt orphans (PR_SET_CHILD_SUBREAPER)")
    killed_leftovers = False
    if not settings["is_first"]:
        from .leftovers import kill_leftovers

        only = settings["interrupted"] if settings["keep_background"] else None
        killed_leftovers = kill_leftovers(marks, settings["known_processes"], only, bool(listener))
        listener = listener or handover.listen(marks.tag)
    connection = _prepare_process()
    os.kill(shell, signal.SIGUSR2)
    endpoint = greet(connection[1], settings, killed_leftovers=killed_leftovers)
    from .server import Server  # compiled while the greeting and the first call travel

    server = Server(marks, listener, owns_all=True)
    server.serve_first(connection, settings, endpoint, shell)
    server.run()
    os._exit(0)


def _run_as_first_process(marks: Marks) -> None:
    from .first_process import has_own_command, take_over_duties
    from .server import Server

    _prepare_process()
    server = Server(marks, handover.listen(marks.tag), owns_all=not has_own_command())
    take_over_duties(server.loop, server.trees)
    server.run()
