"""Fetching a file or tree to the local disk."""

import dataclasses
import errno
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from sandline._commands import Commands
from sandline._errors import OutputLimitExceeded, file_error
from sandline._files import Progress
from sandline._files.extract import extract
from sandline._files.local_errors import local_errors
from sandline._files.script import not_regular, temporary_name
from sandline._files.single import receive
from sandline._hookspecs import sandline_read_file
from sandline._requests import ReadRequest
from sandline._tasks import in_thread
from sandline._values import Transfer


async def download(
    commands: Commands, source: str, destination: str, user: str | None, progress: Progress | None
) -> Transfer:
    target = os.path.realpath(destination)
    with local_errors(destination), _spool(target) as file:
        sink = _ToDisk(file, progress)
        request = ReadRequest(path=source, sink=sink, user=user)
        # Where only a tree could go, no byte of a file need be fetched to find that out.
        wants_tree = destination.endswith(os.sep) or os.path.isdir(target)
        try:
            probe = dataclasses.replace(request, limit=0 if wants_tree else None)
            with suppress(OutputLimitExceeded):
                mode = await commands.hooks.call(sandline_read_file, probe)
        except IsADirectoryError:
            # The whole archive is verified before any of it is parsed.
            await receive(commands, "pack.sh", request)
            file.seek(0)
            return await in_thread(extract, file, target)
        if wants_tree:
            raise file_error(errno.EISDIR, destination)
        file.flush()
        _put_in_place(file.name, target, mode & 0o777)
        return Transfer(files=1, size=sink.size)


@contextmanager
def _spool(target: str) -> Iterator[IO[bytes]]:
    """A temporary file on the target's file system, made without creating any directory."""
    directory = target
    while not os.path.isdir(directory):
        directory = os.path.dirname(directory)
    with tempfile.NamedTemporaryFile(dir=directory, prefix=temporary_name(), delete=False) as file:
        try:
            yield file
        finally:
            with suppress(FileNotFoundError):
                os.unlink(file.name)


def _put_in_place(temporary: str, target: str, mode: int) -> None:
    try:
        old = os.stat(target)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(target), exist_ok=True)
    else:
        if not stat.S_ISREG(old.st_mode):
            raise not_regular(target)
        if not (old.st_mode & 0o222 and os.access(target, os.W_OK)):
            raise file_error(errno.EACCES, target)
        new, mode = os.stat(temporary), stat.S_IMODE(old.st_mode)
        if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
            os.chown(temporary, old.st_uid, old.st_gid)
    os.chmod(temporary, mode)
    os.replace(temporary, target)


class _ToDisk:
    def __init__(self, file: IO[bytes], progress: Progress | None) -> None:
        self.size = 0
        self._file = file
        self._progress = progress

    async def __call__(self, chunk: bytes) -> None:
        await in_thread(self._file.write, chunk)
        self.size += len(chunk)
        if self._progress:
            self._progress(self.size)
