"""Watching this machine's processes from outside any sandbox."""

import asyncio
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from sandline_contract._proc import processes_with
from tests.support.programs import need_root

# Runs `cat` under a chosen id, with clone3's set_tid, and exits as it does.
_TAKE_PID = """
import ctypes, os, signal, struct, sys
wanted = ctypes.c_int(int(sys.argv[1]))
arguments = struct.pack("10Q", 0, 0, 0, 0, signal.SIGCHLD, 0, 0, 0, ctypes.addressof(wanted), 1)
if ctypes.PyDLL(None).syscall(435, arguments, ctypes.c_size_t(len(arguments))) == 0:
    print(os.getpid(), flush=True)
    os.execvp("cat", ["cat"])
sys.exit(os.wait()[1] != 0)
"""


def state(pid):
    return Path(f"/proc/{int(pid)}/stat").read_text().rpartition(") ")[2][0]


def is_alive(pid):
    try:
        return state(pid) not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def processes_naming(text):
    return processes_with(text.encode(), "cmdline")


async def until(condition, limit=60):
    """Wait for something that has no event to wait on."""
    async with asyncio.timeout(limit):
        while not condition():
            await asyncio.sleep(0.02)


def children(pid):
    """Oldest first."""
    return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


@asynccontextmanager
async def bystander(pid):
    """Give a dead process's id to another, as Linux does in time. Fail if that one is killed."""
    need_root()
    await until(lambda: not os.path.exists(f"/proc/{pid}"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", _TAKE_PID, str(pid)], **pipes) as process:
        assert process.stdout.readline() == b"%d\n" % pid
        yield
    assert process.returncode == 0, "the bystander was killed"
