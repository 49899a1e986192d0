"""SFTP operations on paths, other than reading and writing content. Most run paths.sh."""

import errno
import functools
import os
from pathlib import Path
from stat import S_IFDIR, S_IFLNK, S_IFREG
from typing import NamedTuple

from asyncssh import SFTPAttrs, SFTPName, SFTPVFSAttrs

from sandline import CommandResult, FileInfo, Sandbox

_ERRNO_BY_MESSAGE = {os.strerror(code): code for code in errno.errorcode}
_FILE_TYPES = {"file": S_IFREG, "directory": S_IFDIR, "symlink": S_IFLNK}


def os_error(code: int, reason: str | None = None) -> OSError:
    return OSError(code, reason or os.strerror(code))


def text(path: bytes) -> str:
    return path.decode("utf-8", "surrogateescape")


def operand(path: bytes) -> str:
    """Return a client's path in a form that no tool mistakes for an option or for stdin."""
    return text(path if path.startswith(b"/") else b"./" + path)


@functools.cache
def _script() -> str:
    return Path(__file__).with_suffix(".sh").read_text("ascii")


class Location(NamedTuple):
    real_path: bytes
    version: bytes
    """The file's inode, size and modification time. Empty if there is no file."""


class Paths:
    """Runs paths.sh in the sandbox. When a tool fails, a method raises the matching `OSError`."""

    def __init__(self, box: Sandbox) -> None:
        self._box = box

    async def do(self, operation: str, path: bytes, *arguments: str) -> bytes:
        result = await self._run(operation, path, *arguments)
        if result.returncode:
            raise _error(result)
        return result.stdout.removesuffix(b"\n")

    async def stat(self, path: bytes, *, follow: bool = True) -> SFTPAttrs:
        return _attributes(await self._box.stat(operand(path), follow_symlinks=follow))

    async def locate(self, path: bytes) -> Location:
        version, _, real_path = (await self.do("locate", path)).partition(b"\n")
        return Location(real_path, version)

    async def real(self, path: bytes, *, follow: bool) -> bytes:
        """Return the canonical path. Without `follow`, a final symbolic link is not resolved."""
        directory, slash, name = path.rstrip(b"/").rpartition(b"/")
        if follow or name in (b"", b".", b".."):
            return await self.do("realpath", path)
        return (await self.do("realpath", directory + slash + b".")).rstrip(b"/") + b"/" + name

    async def require_free(self, path: bytes) -> None:
        await self.do("free", path)

    async def writable(self, path: bytes) -> tuple[int, SFTPAttrs | None]:
        """Check that `path` can be written. Return the umask, and its attributes if it exists."""
        umask, _, exists = (await self.do("writable", path)).partition(b"\n")
        return int(umask, 8), await self.stat(path) if exists else None

    async def entries(self, path: bytes) -> list[SFTPName]:
        names, directory = (".", ".."), operand(path)
        entries = await self._box.listdir(directory)
        entries[:0] = [await self._box.stat(f"{directory}/{name}") for name in names]
        return [SFTPName(_bytes(each.name), attrs=_attributes(each)) for each in entries]

    async def change(self, path: bytes, attrs: SFTPAttrs, *, follow: bool = True) -> None:
        # SFTP 3 sends the uid and gid together. The mode has five digits, because with fewer chmod
        # would keep a directory's set-id bits.
        owner = None if attrs.uid is None else f"{attrs.uid}:{attrs.gid}"
        mode = None if attrs.permissions is None else f"{attrs.permissions & 0o7777:05o}"
        changes = (attrs.size, owner, mode, attrs.atime, attrs.mtime)
        words = ("" if change is None else str(change) for change in changes)
        await self.do("change", path, "yes" if follow else "", *words)

    async def file_system(self, path: bytes) -> SFTPVFSAttrs:
        *counts, free_inodes, longest_name = map(int, (await self.do("statvfs", path)).split())
        return SFTPVFSAttrs(*counts, free_inodes, free_inodes, 0, 0, longest_name)

    async def _run(self, operation: str, path: bytes, *arguments: str) -> CommandResult:
        # Pass the script in the environment, so that a user's `pkill -f` cannot match its text.
        argv = ["/bin/sh", "-c", 'eval "$sl_script"', "sh", operation, operand(path), *arguments]
        return await self._box.run(argv, env={"sl_script": _script()})


def _bytes(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def _attributes(info: FileInfo) -> SFTPAttrs:
    times = (info.modified if info.accessed is None else info.accessed, info.modified)
    atime, mtime = (min(max(int(time), 0), 2**32 - 1) for time in times)  # SFTP 3's range
    return SFTPAttrs(
        permissions=(info.file_type or _FILE_TYPES.get(info.kind, 0)) | info.mode,
        size=info.size,
        uid=info.uid,
        gid=info.gid,
        atime=atime,
        mtime=mtime,
        nlink=info.links,
    )


def _error(result: CommandResult) -> OSError:
    message = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    if code := _ERRNO_BY_MESSAGE.get(message.rpartition(": ")[2]):
        return os_error(code)
    return os_error(errno.EIO, message or f"The request failed with status {result.returncode}")
