"""The memory limit, and whether it killed a command.

Linux counts OOM kills only for a whole cgroup. So if the count rose while a command ran, we blame
the command only when no other process can have been the victim.
"""

from __future__ import annotations

import ctypes
import os

from .system import Status, environment, read

_ROOTS = {b"": "/sys/fs/cgroup", b"memory": "/sys/fs/cgroup/memory"}  # cgroups v2, and v1
_MOST_LISTED = 200
"""Listing more processes than this would slow every command."""
_KILLED = 128 + 9
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def memory_limit() -> int:
    """The lowest limit of our cgroup and its ancestors, or else the machine's memory."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for line in read("/proc/self/cgroup").splitlines():
        _, controller, path = line.split(b":", 2)
        names = os.fsdecode(path).rstrip("/").split("/") if controller in _ROOTS else []
        for depth in range(len(names)):
            directory = _ROOTS[controller] + "/".join(names[: depth + 1])
            text = read(f"{directory}/memory.max") or read(f"{directory}/memory.limit_in_bytes")
            limits += [int(text)] if text.strip().isdigit() else []
    return min(limits)


def find_kill_count() -> str | None:
    """The file that counts OOM kills, if we are in the root of the mounted cgroup tree."""
    for root, name in zip(_ROOTS.values(), ("memory.events", "memory.oom_control")):
        is_ours = b"%d" % os.getpid() in read(f"{root}/cgroup.procs").split()
        if is_ours and b"oom_kill " in read(f"{root}/{name}"):
            return f"{root}/{name}"
    return None


class MemoryWatch:
    """Made just before a command starts."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._kills = self._count()
        pids = read(f"{os.path.dirname(path)}/cgroup.procs").split()
        self._earlier = {p: _faults(p) for p in map(int, pids)} if len(pids) <= _MOST_LISTED else {}

    def _count(self) -> list[bytes]:
        return read(self._path).partition(b"oom_kill ")[2].split()[:1]

    def was_killed(self, status: int) -> bool | None:
        if not (self._kills and (kills := self._count())):
            return None
        if kills == self._kills:
            return False
        # The victim may have been another program's child, unless that program has been idle.
        is_certain = self._earlier and all(
            Status(pid).is_alive and (_is_ours(pid) or (status == _KILLED and _faults(pid) == old))
            for pid, old in self._earlier.items()
        )
        return True if is_certain else None


def _faults(pid: int) -> list[bytes]:
    """The page faults of a process and its children, which rise when it forks."""
    return read(f"/proc/{pid}/stat").rpartition(b") ")[2].split()[7:9]


def _is_ours(pid: int) -> bool:
    """Sandline's own processes have a role in their tag, where a command has its number."""
    tags = [value for name, value in environment(pid).items() if name.startswith(b"SANDLINE_")]
    return pid == os.getpid() or any(tag.startswith((b"launcher", b"init")) for tag in tags)


def reuse_free_memory() -> None:
    """Otherwise glibc gives back each frame's buffer, and the next frame pays for page faults."""
    if configure := getattr(ctypes.CDLL(None), "mallopt", None):
        configure(_M_MMAP_THRESHOLD, 1 << 20)
        configure(_M_TRIM_THRESHOLD, 4 << 20)


def return_free_memory() -> None:
    """Give back the buffers of the largest transfer. musl does that by itself."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))
