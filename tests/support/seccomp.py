"""A small real seccomp filter, in the compiled form that `namespace:?seccomp=FILE` takes."""

import errno
import platform
import struct

import pytest

_CALLS = ("ptrace", "mount", "unshare", "setns", "mknodat")
# For each machine: its AUDIT_ARCH value, and its numbers for those calls.
_MACHINES = {
    "x86_64": (0xC000003E, (101, 165, 272, 308, 259)),
    "aarch64": (0xC00000B7, (117, 40, 97, 268, 33)),
}
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NUMBER, _ARCHITECTURE = 0, 4
_KILL, _FAIL, _ALLOW = 0x80000000, 0x00050000, 0x7FFF0000


def write_filter(path, deny=("ptrace", "mount", "unshare", "setns")):
    """Write a filter under which the calls in `deny` fail with EPERM, and return `path`.

    Denying "mknodat" is the easiest to see: it makes `mkfifo` fail.
    """
    if platform.machine() not in _MACHINES:
        pytest.skip(f"no system call numbers for {platform.machine()}")
    architecture, numbers = _MACHINES[platform.machine()]
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_JUMP_IF_EQUAL, 1, 0, architecture),
        (_RETURN, 0, 0, _KILL),
        (_LOAD, 0, 0, _NUMBER),
    ]
    for name in deny:
        program.append((_JUMP_IF_EQUAL, 0, 1, numbers[_CALLS.index(name)]))
        program.append((_RETURN, 0, 0, _FAIL | errno.EPERM))
    program.append((_RETURN, 0, 0, _ALLOW))
    path.write_bytes(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    return path
