"""The server's private copies of open files: the only part of its disk that SFTP touches.

A copy's name is made here, never by a client.
"""

import errno
import os
import shutil
import tempfile
from pathlib import Path

from sandline import Sandbox
from sandline_ssh._serve.paths import refusal


class Spool:
    """The space that all of a server's copies share."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._used = 0

    def take(self, size: int) -> None:
        """Take `size` bytes, or give them back if it is negative."""
        if self._used + size > self._limit:
            raise refusal(
                errno.ENOSPC,
                f"Open files would pass the server's limit of {self._limit:,} bytes; "
                "raise --max-spool, or use rsync",
            )
        self._used += size


class Copy:
    """One file's content, at first empty."""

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
        self._account(max(self.size, offset + len(data)))
        with self._path.open("r+b") as file:
            file.seek(offset)
            file.write(data)

    def truncate(self, size: int) -> None:
        self._account(size)
        os.truncate(self._path, size)

    async def fetch(self, box: Sandbox, path: str, expected_size: int) -> None:
        self._account(expected_size)  # so that a file too large is refused before it is moved
        fetched = await box.download(
            path, self._path, progress=lambda size: self._account(max(size, self.size))
        )
        self._account(fetched.size)

    async def land(self, box: Sandbox, path: str, mode: int) -> None:
        """Verified and atomic. `mode` is for a file that does not exist yet."""
        self._path.chmod(mode)
        await box.upload(self._path, path)

    def discard(self) -> None:
        self._account(0)
        shutil.rmtree(self._path.parent, ignore_errors=True)

    def _account(self, size: int) -> None:
        self._spool.take(size - self.size)
        self.size = size
