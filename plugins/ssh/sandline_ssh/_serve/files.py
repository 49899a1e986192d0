"""Handles SFTP requests in the sandbox.

asyncssh's `SFTPServer` works on the server's own file system by default, so every method that would
touch it is overridden here.
"""

import errno
from collections.abc import AsyncIterator
from typing import NoReturn, cast

import asyncssh
from asyncssh import SFTPAttrs, SFTPName, SFTPVFSAttrs

from sandline import Sandbox
from sandline_ssh._serve.open_file import OpenFile
from sandline_ssh._serve.paths import Paths, operand, os_error, text
from sandline_ssh._serve.spool import Spool

MAX_OPEN_FILES = 256
_MAX_READ = 4 << 20
_BUSY = "A file there is still being written; close it first"


class Files(asyncssh.SFTPServer):
    def __init__(
        self, channel: asyncssh.SSHServerChannel[bytes], box: Sandbox, spool: Spool
    ) -> None:
        super().__init__(channel)
        self.client_is_closing = False
        """Whether the client asked for the next `close`.

        asyncssh also calls `close` for each file that a client left open. Those uploads are
        incomplete, and must not be committed.
        """
        self.dropped_an_upload = False
        self._box = box
        self._spool = spool
        self._paths = Paths(box)
        self._open: list[OpenFile] = []

    # Open files

    async def open(self, path: bytes, pflags: int, attrs: SFTPAttrs) -> OpenFile:
        if len(self._open) >= MAX_OPEN_FILES:
            raise os_error(errno.EMFILE, f"A session may have {MAX_OPEN_FILES} files open")
        at = await self._paths.locate(path)
        if any(file.path == at.real_path for file in self._writers):
            raise os_error(errno.EBUSY, _BUSY)
        file = await OpenFile.open(self._box, self._spool, path, at, pflags, attrs.permissions)
        self._open.append(file)
        return file

    async def close(self, file_obj: object) -> None:
        file = cast(OpenFile, file_obj)
        asked, self.client_is_closing = self.client_is_closing, False
        try:
            if asked:
                await file.commit()
            else:
                self.dropped_an_upload |= file.changed
        finally:
            self._open.remove(file)
            file.discard()

    def exit(self) -> None:
        while self._open:
            self._open.pop().discard()

    async def read(self, file_obj: object, offset: int, size: int) -> bytes:
        return await cast(OpenFile, file_obj).read(offset, min(size, _MAX_READ))

    async def write(self, file_obj: object, offset: int, data: bytes) -> int:
        await cast(OpenFile, file_obj).write(offset, data)
        return len(data)

    def fstat(self, file_obj: object) -> SFTPAttrs:
        return cast(OpenFile, file_obj).stat()

    async def fsetstat(self, file_obj: object, attrs: SFTPAttrs) -> None:
        await cast(OpenFile, file_obj).change(attrs)

    async def fstatvfs(self, file_obj: object) -> SFTPVFSAttrs:
        directory, slash, _ = cast(OpenFile, file_obj).path.rpartition(b"/")
        return await self._paths.file_system(directory + slash)

    # Paths. If this client is uploading to a path, its attributes are those of the upload.

    async def stat(self, path: bytes) -> SFTPAttrs:
        return await self._stat(path, follow=True)

    async def lstat(self, path: bytes) -> SFTPAttrs:
        return await self._stat(path, follow=False)

    async def setstat(self, path: bytes, attrs: SFTPAttrs) -> None:
        await self._change(path, attrs, follow=True)

    async def lsetstat(self, path: bytes, attrs: SFTPAttrs) -> None:
        await self._change(path, attrs, follow=False)

    async def scandir(self, path: bytes) -> AsyncIterator[SFTPName]:
        for entry in await self._paths.entries(path):
            yield entry

    async def realpath(self, path: bytes) -> bytes:
        return await self._paths.do("realpath", path)

    async def readlink(self, path: bytes) -> bytes:
        return await self._paths.do("readlink", path)

    async def statvfs(self, path: bytes) -> SFTPVFSAttrs:
        return await self._paths.file_system(path)

    async def mkdir(self, path: bytes, attrs: SFTPAttrs) -> None:
        mode = 0o777 if attrs.permissions is None else attrs.permissions
        await self._paths.do("mkdir", path, str(mode))

    async def rmdir(self, path: bytes) -> None:
        await self._require_no_upload(path)
        await self._paths.do("rmdir", path)

    async def remove(self, path: bytes) -> None:
        await self._require_no_upload(path)
        await self._paths.do("remove", path)

    async def rename(self, oldpath: bytes, newpath: bytes) -> None:
        await self._require_no_upload(oldpath, newpath)
        await self._paths.do("rename", oldpath, operand(newpath))

    async def posix_rename(self, oldpath: bytes, newpath: bytes) -> None:
        await self._require_no_upload(oldpath, newpath)
        await self._paths.do("replace", oldpath, operand(newpath))

    async def symlink(self, oldpath: bytes, newpath: bytes) -> None:
        await self._require_no_upload(newpath)
        await self._paths.do("symlink", newpath, text(oldpath))

    async def link(self, oldpath: bytes, newpath: bytes) -> None:
        await self._require_no_upload(oldpath, newpath)
        await self._paths.do("link", newpath, operand(oldpath))

    async def _stat(self, path: bytes, *, follow: bool) -> SFTPAttrs:
        file = await self._writer_of(path, follow=follow)
        return file.stat() if file and file.changed else await self._paths.stat(path, follow=follow)

    async def _change(self, path: bytes, attrs: SFTPAttrs, *, follow: bool) -> None:
        file = await self._writer_of(path, follow=follow)
        await (file.change(attrs) if file else self._paths.change(path, attrs, follow=follow))

    @property
    def _writers(self) -> list[OpenFile]:
        return [file for file in self._open if file.writes]

    async def _writer_of(self, path: bytes, *, follow: bool) -> OpenFile | None:
        if not self._writers:
            return None
        real = await self._paths.real(path, follow=follow)
        return next((file for file in self._writers if file.path == real), None)

    async def _require_no_upload(self, *paths: bytes) -> None:
        """Refuse to change a path that this client is uploading to, or a directory above one.

        An upload is committed by path, so it would end up in the wrong place.
        """
        if not self._writers:
            return
        for path in paths:
            real = await self._paths.real(path, follow=False)
            if any((file.path + b"/").startswith(real + b"/") for file in self._writers):
                raise os_error(errno.EBUSY, _BUSY)

    # By default these look up names in the server's accounts, which are not the sandbox's.

    def format_user(self, uid: int | None) -> str:
        return str(uid)

    def format_group(self, gid: int | None) -> str:
        return str(gid)

    def _refuse(self, *arguments: object, **named: object) -> NoReturn:
        raise asyncssh.SFTPOpUnsupported("This server does not support that request")

    # asyncssh's methods call map_path before they open a local path. Refusing it also blocks any
    # method that a later release adds.
    open56 = fsync = lock = unlock = map_path = reverse_map_path = _refuse
