"""Reading /proc, and signals. Processes come and go, so a missing one is never an error."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import resource

from .protocol import MAX_DATA

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    import socket
    from collections.abc import Iterable, Iterator
else:  # the public modules import enum, which is slow
    import _signal as signal
    import _socket as socket

__all__ = ["signal", "socket"]

IGNORED_SIGNALS = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGPIPE),
    *(signal.SIGXFSZ, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTTIN, signal.SIGTTOU),
)
"""The launcher ignores these, and a command gets them back."""

JOB_SUPERVISOR = b"sandline-job"
"""The name of a job's supervisor process."""

_PR_SET_CHILD_SUBREAPER = 36
_F_SETPIPE_SZ = 1031
_SPARE_DESCRIPTORS = 16
_GONE = (FileNotFoundError, ProcessLookupError, PermissionError)
_HAS_CHILDREN_FILES = os.path.exists(f"/proc/self/task/{os.getpid()}/children")


def read(path: str) -> bytes:
    """Return a file's content, or nothing if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError as error:
        if error.errno == errno.EMFILE:  # better to crash than to take a live process for gone
            raise
        return b""


def enlarge_pipe(descriptor: int) -> int:
    """Let a pipe hold a whole frame, if it is a pipe and the system allows it. Return its size."""
    try:
        return fcntl.fcntl(descriptor, _F_SETPIPE_SZ, MAX_DATA)
    except OSError:
        return 0


def raise_file_limit() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def require_spare_descriptors() -> None:
    """Fail a new call rather than use up the descriptors that killing a command needs."""
    highest = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_DESCRIPTORS
    os.close(lowest_free := os.dup(0))
    if lowest_free >= highest:
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))


def write(path: str, data: bytes) -> None:
    """Write a setting, if the system allows it."""
    try:
        descriptor = os.open(path, os.O_WRONLY)
        try:
            os.write(descriptor, data)
        finally:
            os.close(descriptor)
    except OSError:
        return


def remove(path: str) -> None:
    """Remove a file, if it is still there."""
    try:
        os.unlink(path)
    except OSError:
        return


def rename(name: bytes, *, clear_environment: bool = False) -> None:
    """Change what `ps` and /proc show of this process."""
    write("/proc/self/comm", name)
    fields = read("/proc/self/stat").rpartition(b")")[2].split()
    start, end, variables_start, variables_end = map(int, fields[45:49] or [b"0"] * 4)
    if start and end > start + len(name):
        ctypes.memmove(start, name.ljust(end - start, b"\0"), end - start)
    if variables_start and clear_environment:
        ctypes.memset(variables_start, 0, variables_end - variables_start)


def become_subreaper() -> bool:
    """Have descendants that lose their parent become our children. Return whether that worked."""
    one, zero = ctypes.c_ulong(1), ctypes.c_ulong(0)
    return not ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, one, zero, zero, zero)


def open_descriptors() -> list[int]:
    """Those after stdin, stdout and stderr."""
    listed = map(int, os.listdir("/proc/self/fd"))
    return [each for each in listed if each > 2 and os.path.lexists(f"/proc/self/fd/{each}")]


def peer(connection: socket.socket) -> tuple[int, int]:
    """The pid and uid at the other end of a Unix socket. The pid is 0 if we cannot see it."""
    credentials = memoryview(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    pid, uid, _ = credentials.cast("I")
    return pid, uid


def private_socket(path: str) -> socket.socket:
    """Make a Unix socket at `path`, which only our user may connect to."""
    listener, umask = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM), os.umask(0o077)
    try:
        listener.bind(path)
    finally:
        os.umask(umask)
    return listener


def accept(listener: socket.socket) -> socket.socket:
    return socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]


class Status:
    """What /proc says about a process. If it is gone, `state` is X and the numbers are 0."""

    def __init__(self, pid: int) -> None:
        start, _, rest = read(f"/proc/{pid}/stat").rpartition(b")")
        fields = rest.split() or [b"X", *[b"0"] * 19]
        self.name = start.partition(b"(")[2]
        self.state = fields[0].decode()
        self.parent, self.session, self.threads = int(fields[1]), int(fields[3]), int(fields[17])
        self.start = int(fields[19])
        """In clock ticks since boot. With the pid, it identifies the process for good."""

    @property
    def is_alive(self) -> bool:
        return self.state not in "XZ" or self.threads > 1


def all_processes() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def environment(pid: int) -> dict[bytes, bytes]:
    """The variables that a process started with."""
    return variables(read(f"/proc/{pid}/environ").split(b"\0"))


def variables(entries: Iterable[bytes]) -> dict[bytes, bytes]:
    pairs = [entry.partition(b"=") for entry in entries]
    return {name: value for name, equals, value in pairs if name and equals}


class Family:
    """Lists children. Use each instance for one moment only, since it may be a snapshot."""

    def __init__(self) -> None:
        self._snapshot: dict[int, list[int]] = {}
        if not _HAS_CHILDREN_FILES:  # a kernel built without CONFIG_PROC_CHILDREN
            for pid in all_processes():
                self._snapshot.setdefault(Status(pid).parent, []).append(pid)

    def children(self, pid: int) -> list[int]:
        if not _HAS_CHILDREN_FILES:
            return self._snapshot.get(pid, [])
        try:
            threads = os.listdir(f"/proc/{pid}/task")
        except _GONE:
            return []
        lists = [read(f"/proc/{pid}/task/{thread}/children") for thread in threads]
        return [int(child) for child in b" ".join(lists).split()]

    def descend(self, roots: Iterable[int], *, spare_jobs: bool = False) -> Iterator[int]:
        """Yield the roots and their descendants. Each is yielded before its children are listed."""
        pending, seen = list(roots), set()
        while pending:
            if (pid := pending.pop()) not in seen:
                seen.add(pid)
                yield pid
                pending += [
                    child
                    for child in self.children(pid)
                    if not (spare_jobs and Status(child).name == JOB_SUPERVISOR)
                ]


def send_signal(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except _GONE:
        return
