"""A connection that runs a plugin's own programs on a machine where no launcher can run.

`local` needs Linux to find every descendant of a command. This connection knows only a command's
process group, which is enough for a program that does not hide, such as a container engine's
client. It keeps too little of the contract to be a target.
"""

import hashlib
import os
import stat
import tarfile
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import IO, cast

from sandline._builtin.files.local_errors import local_errors
from sandline._builtin.files.script import not_regular
from sandline._builtin.launchers.shell import Shell
from sandline._builtin.local_process import LocalProcess
from sandline._builtin.local_shell import open_local_shell
from sandline._core.errors import Unsupported
from sandline._core.hookspecs import hookimpl
from sandline._core.requests import (
    CHUNK,
    Capability,
    Connection,
    FileOperation,
    RawProcess,
    SpawnRequest,
    StatusRequest,
)
from sandline._core.tasks import in_thread

# Each line lists the groups of the running commands. The input ends when this client does.
_WATCHDOG = 'while read -r line; do last=$line; done; [ -z "$last" ] || kill -s TERM -- $last'


@asynccontextmanager
async def open_plain_connection() -> AsyncIterator[Connection]:
    async with open_local_shell(["sh", "-c", _WATCHDOG]) as watchdog:
        yield _PlainConnection(watchdog)


class _PlainConnection:
    capabilities = frozenset[Capability]()

    def __init__(self, watchdog: Shell) -> None:
        self._watchdog = watchdog
        self._running: set[LocalProcess] = set()

    @hookimpl
    async def sandline_spawn(self, request: SpawnRequest) -> RawProcess:
        self._running.add(process := LocalProcess(request))
        return process

    @hookimpl
    async def sandline_wait_status(self, request: StatusRequest) -> int:
        process = cast(LocalProcess, request.process)
        try:
            await self._tell_watchdog()  # the kernel calls this hook as soon as a command starts
            return await process.status.get()
        finally:
            self._running.discard(process)
            await self._tell_watchdog()

    async def _tell_watchdog(self) -> None:
        groups = " ".join(f"-{process.pid}" for process in self._running)
        with suppress(ConnectionError):  # something killed it, which need not fail a command
            await self._watchdog.stdin.write(f"{groups}\n".encode())

    @hookimpl
    async def _sandline_file_operation(self, request: FileOperation) -> list[str]:
        """Do what `download` needs. The file scripts would need Linux's tools."""
        if request.name not in ("read", "pack") or request.arguments[1:] or not request.sink:
            raise Unsupported("this file operation needs Linux; use Python's own instead")
        digest = hashlib.sha256()
        with local_errors(request.path):
            mode = stat.S_IMODE(os.stat(request.path).st_mode)
            with await in_thread(_open, request) as file:
                while chunk := await in_thread(file.read, CHUNK):
                    digest.update(chunk)
                    await request.sink(chunk)
        return [f"{mode:o}", digest.hexdigest()]


def _open(request: FileOperation) -> IO[bytes]:
    if request.name == "read":
        return open(request.path, "rb", opener=_open_regular)
    with tempfile.TemporaryFile() as archive:
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.add(f"{request.path}/.", ".")
        archive.seek(0)
        return open(os.dup(archive.fileno()), "rb")


def _open_regular(path: str, flags: int) -> int:
    if not (os.path.isfile(path) or os.path.isdir(path)):  # opening a named pipe would block
        raise not_regular(path)
    return os.open(path, flags)
