"""A file that an SFTP client has open.

Writes go to a temporary copy on the server. When the client closes the file, the copy is committed:
it replaces the file in the sandbox atomically. Otherwise the writes are discarded.
"""

import asyncio
import copy
import errno
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from asyncssh import FXF_APPEND, FXF_CREAT, FXF_EXCL, FXF_READ, FXF_TRUNC, FXF_WRITE, SFTPAttrs

from sandline import Sandbox
from sandline_ssh._serve.paths import Location, Paths, operand, os_error
from sandline_ssh._serve.spool import Copy, Spool

_STEP = 1 << 20
_SETTABLE = ("uid", "gid", "permissions", "atime", "mtime")


class OpenFile:
    """An open file, whose content is the copy followed by the old file up to `_old_size`.

    The old bytes are downloaded only when needed. scp overwrites a file from its start and
    truncates it last, so it never needs them.
    """

    def __init__(
        self, box: Sandbox, spool: Spool, at: Location, flags: int, attrs: SFTPAttrs, is_new: bool
    ) -> None:
        self.path, self._version = at
        self.writes = is_new or bool(flags & FXF_WRITE)
        self.changed = is_new or bool(flags & FXF_WRITE and flags & FXF_TRUNC)
        """Whether there is anything to commit on closing."""
        self._box = box
        self._paths = Paths(box)
        self._spool = spool
        self._flags = flags
        self._attrs = attrs
        self._changes = SFTPAttrs()
        self._old_size = 0 if self.changed else attrs.size or 0
        self._failed = False
        self._copy = Copy(spool)

    @classmethod
    async def open(
        cls, box: Sandbox, spool: Spool, path: bytes, at: Location, flags: int, mode: int | None
    ) -> Self:
        paths = Paths(box)
        if flags & FXF_CREAT and flags & FXF_EXCL:
            await paths.require_free(path)
        if flags & (FXF_WRITE | FXF_CREAT):
            umask, found = await paths.writable(path)
        else:
            umask, found = 0, await paths.stat(path)
        if found is None:
            if not flags & FXF_CREAT:
                raise os_error(errno.ENOENT)
            mode, now = (0o666 if mode is None else mode & 0o777) & ~umask, int(time.time())
            attrs = SFTPAttrs(permissions=stat.S_IFREG | mode, atime=now, mtime=now)
            return cls(box, spool, at, flags, attrs, is_new=True)

        mode = found.permissions or 0
        if stat.S_ISDIR(mode):
            raise os_error(errno.EISDIR)
        if not stat.S_ISREG(mode):
            raise os_error(errno.EINVAL, "Not a regular file")
        if flags & FXF_WRITE and not mode & 0o222:
            raise os_error(errno.EACCES)  # the commit would refuse it, even for root
        file = cls(box, spool, at, flags, found, is_new=False)
        if not flags & FXF_WRITE:
            try:
                await file._copy.fetch(box, operand(path), file._old_size)
            except BaseException:
                file.discard()
                raise
            file._old_size = 0
        return file

    def stat(self) -> SFTPAttrs:
        attrs = copy.copy(self._attrs)
        _overlay(attrs, self._changes)
        attrs.permissions = stat.S_IFREG | stat.S_IMODE(attrs.permissions or 0)
        attrs.size = self._size
        return attrs

    async def read(self, offset: int, size: int) -> bytes:
        if self._flags & FXF_WRITE and not self._flags & FXF_READ:
            raise os_error(errno.EBADF, "The file is not open for reading")
        await self._fetch_old_bytes()
        return self._copy.read(offset, size)

    async def write(self, offset: int, data: bytes) -> None:
        with self._changing():
            if self._flags & FXF_APPEND:
                offset = self._size
            if offset > self._copy.size:
                await self._fetch_old_bytes()
            self._copy.write(offset, data)
        await asyncio.sleep(0)  # copy-data writes in a loop, which must not starve other clients

    async def change(self, attrs: SFTPAttrs) -> None:
        if attrs.size is not None:
            with self._changing():
                self._old_size = min(self._old_size, attrs.size)
                await self._fetch_old_bytes()
                self._copy.truncate(attrs.size)
        if not self.changed:
            await self._require_same_file()
            await self._paths.change(self.path, attrs)
            self._version = await self._paths.do("version", self.path)
        _overlay(self._changes, attrs)

    async def commit(self) -> None:
        if self._failed:
            raise os_error(errno.EIO, "A write failed, so the file was left as it was")
        if not self.changed:
            return
        await self._fetch_old_bytes()
        if self._flags & FXF_CREAT and self._flags & FXF_EXCL:
            await self._paths.require_free(self.path)
        mode = (self.stat().permissions or 0) & 0o777
        await self._restrict_old_file()
        await self._copy.commit(self._box, operand(self.path), mode | stat.S_IRUSR)
        if not mode & stat.S_IRUSR and self._changes.permissions is None:
            self._changes.permissions = mode  # drop the read bit that the upload needed
        if any(getattr(self._changes, name) is not None for name in _SETTABLE):
            try:
                await self._paths.change(self.path, self._changes)
            except OSError as error:
                reason = "The content was written, but setting its owner, mode or times failed"
                raise os_error(errno.EIO, f"{reason}: {error.strerror or error}") from error

    def discard(self) -> None:
        self._copy.discard()

    @property
    def _size(self) -> int:
        return max(self._copy.size, self._old_size)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Wrap a write and record its failure.

        Clients close a file even after a failed write, and the damaged copy must not be committed.
        """
        if not self._flags & FXF_WRITE:
            raise os_error(errno.EBADF, "The file is not open for writing")
        self.changed = True
        try:
            yield
        except BaseException:
            self._failed = True
            raise

    async def _restrict_old_file(self) -> None:
        """Apply a requested owner or stricter mode to the old file, before the commit.

        The new content inherits the old file's owner and mode. If they were changed only
        afterwards, the wrong users could read it for a moment.
        """
        wanted = self._changes
        if wanted.uid is None and wanted.permissions is None:
            return
        try:
            old = await self._paths.stat(self.path)
        except FileNotFoundError:
            return
        if not stat.S_ISREG(mode := old.permissions or 0):
            return  # the commit will refuse it
        early = SFTPAttrs(uid=wanted.uid, gid=wanted.gid)
        if wanted.permissions is not None and mode & 0o077 & ~wanted.permissions:
            early.permissions = mode & wanted.permissions | mode & stat.S_IRWXU
        if early.uid is not None or early.permissions is not None:
            await self._paths.change(self.path, early)

    async def _require_same_file(self) -> None:
        if await self._paths.do("version", self.path) != self._version:
            raise os_error(errno.EIO, "The file was moved or changed while it was open; reopen it")

    async def _fetch_old_bytes(self) -> None:
        if self._old_size > self._copy.size:
            whole = Copy(self._spool)
            try:
                await whole.fetch(self._box, operand(self.path), self._attrs.size or 0)
                await self._require_same_file()
                if whole.size != self._attrs.size:
                    raise os_error(errno.EIO, "Something else changed the file while it was open")
                whole.truncate(self._old_size)
                for offset in range(0, self._copy.size, _STEP):
                    whole.write(offset, self._copy.read(offset, _STEP))
                    await asyncio.sleep(0)
                self._copy, whole = whole, self._copy
            finally:
                whole.discard()
        self._old_size = 0


def _overlay(attrs: SFTPAttrs, changes: SFTPAttrs) -> None:
    for name in _SETTABLE:
        if (value := getattr(changes, name)) is not None:
            setattr(attrs, name, value)
