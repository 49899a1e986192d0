"""The spool: temporary files on the server that hold copies of open SFTP files.

SFTP touches no other part of the server's disk, and a client never chooses these files' names.
"""

import errno
import os
import shutil
import tempfile
from pathlib import Path

from sandline import Sandbox
from sandline_ssh._serve.paths import os_error


class Spool:
    """Tracks the disk space that all of a server's copies use, and enforces its limit."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._used = 0

    def take(self, size: int) -> None:
        """Reserve `size` bytes, or release them if `size` is negative."""
        if self._used + size > self._limit:
            raise os_error(
                errno.ENOSPC,
                f"Open files would exceed the server's limit of {self._limit:,} bytes; "
                "raise --max-spool, or use rsync",
            )
        self._used += size


class Copy:
    """A temporary copy of one file's content. It starts empty."""

    def __init__(self, spool: Spool) -> None:
        self.size = 0
        self._spool = spool
        self._path = Path(tempfile.mkdtemp(prefix="sandline-sftp-")) / "copy"
        self._path.touch()

    def read(self, offset: int, size: int) -> bytes:
        with self._path.open("rb") as file:
            file.seek(min(offset, self.size))
            return file.read(size)

    def write(self, offset: int, data: bytes) -> None:
        self._set_size(max(self.size, offset + len(data)))
        with self._path.open("r+b") as file:
            file.seek(offset)
            file.write(data)

    def truncate(self, size: int) -> None:
        self._set_size(size)
        os.truncate(self._path, size)

    async def fetch(self, box: Sandbox, path: str, expected_size: int) -> None:
        self._set_size(expected_size)  # refuse an oversized file before downloading it
        fetched = await box.download(
            path, self._path, progress=lambda size: self._set_size(max(size, self.size))
        )
        self._set_size(fetched.size)

    async def commit(self, box: Sandbox, path: str, mode: int) -> None:
        """Upload the copy to `path`, verified and atomically. `mode` applies only to a new file."""
        self._path.chmod(mode)
        await box.upload(self._path, path)

    def discard(self) -> None:
        self._set_size(0)
        shutil.rmtree(self._path.parent, ignore_errors=True)

    def _set_size(self, size: int) -> None:
        self._spool.take(size - self.size)
        self.size = size
