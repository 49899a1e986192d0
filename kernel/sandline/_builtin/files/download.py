"""Fetching a file or tree to the local disk."""

import errno
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from sandline._builtin.files.extract import extract
from sandline._builtin.files.local_errors import local_errors
from sandline._builtin.files.read_write import receive
from sandline._builtin.files.script import destination_is_directory, not_regular, temporary_name
from sandline._core.errors import OutputLimitExceeded, file_error
from sandline._core.hookspecs import sandline_read_file
from sandline._core.requests import CopyRequest, Progress, ReadRequest
from sandline._core.tasks import in_thread
from sandline._core.values import Transfer
from sandline._sandbox.process_table import ProcessTable


async def download(processes: ProcessTable, copy: CopyRequest) -> Transfer:
    source, destination, user, progress = copy.source, copy.destination, copy.user, copy.progress
    if os.path.abspath(destination).startswith(("/dev/std", "/dev/fd/", "/proc/")):
        raise not_regular(destination)  # it would resolve to whatever file is behind the stream
    target = os.path.realpath(destination)
    # Temporary files must be on the target's file system. Use its nearest existing ancestor, so
    # that a failed download creates no directories.
    nearby = target
    while not os.path.isdir(nearby):
        nearby = os.path.dirname(nearby)
    fits_a_file = nearby != target and not destination.endswith(os.sep)

    with local_errors(destination):
        try:
            with _temporary_file(nearby) as file, suppress(OutputLimitExceeded):
                sink = _FileSink(file, progress)
                limit = None if fits_a_file else 0  # 0 only checks the source's type
                request = ReadRequest(path=source, sink=sink, limit=limit, user=user)
                mode = await processes.hooks.call(sandline_read_file, request)
                if fits_a_file:
                    file.flush()
                    _put_in_place(file.name, target, mode & 0o777)
                    return Transfer(files=1, size=sink.size)
        except IsADirectoryError:
            # The archive has no name, so on `local` it cannot end up inside itself. It is verified
            # before it is parsed.
            with tempfile.TemporaryFile(dir=nearby) as archive:
                request = ReadRequest(path=source, sink=_FileSink(archive, progress), user=user)
                await receive(processes, "pack.sh", request)
                archive.seek(0)
                return await in_thread(extract, archive, target)
    raise destination_is_directory(destination)


@contextmanager
def _temporary_file(directory: str) -> Iterator[IO[bytes]]:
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


class _FileSink:
    def __init__(self, file: IO[bytes], progress: Progress | None) -> None:
        self.size = 0
        self._file = file
        self._progress = progress

    async def __call__(self, chunk: bytes) -> None:
        await in_thread(self._file.write, chunk)
        self.size += len(chunk)
        if self._progress:
            self._progress(self.size)
