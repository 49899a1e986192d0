"""SFTP operations on paths, other than reading and writing content. They run paths.sh."""

import errno
import functools
import os
import re
from pathlib import Path
from typing import NamedTuple

from asyncssh import SFTPAttrs, SFTPName, SFTPVFSAttrs

from sandline import CommandResult, Sandbox

_ERRNO_BY_MESSAGE = {os.strerror(code): code for code in errno.errorcode}
_ENTRY = re.compile(rb"([^/\n]+) \./([^/]+)/\n")
_XARGS_SAW_A_FAILURE = 123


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
        return _attributes(await self.do("stat" if follow else "lstat", path))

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
        umask, _, fields = (await self.do("writable", path)).partition(b"\n")
        return int(umask, 8), _attributes(fields) if fields else None

    async def entries(self, path: bytes) -> list[SFTPName]:
        result = await self._run("list", path)
        # It is not an error if an entry is removed during the listing.
        vanished = result.returncode == _XARGS_SAW_A_FAILURE and all(
            line.endswith(b"No such file or directory") for line in result.stderr.splitlines()
        )
        if result.returncode and not (vanished and result.stderr):
            raise _error(result)
        found = _ENTRY.findall(result.stdout)
        return [SFTPName(name, attrs=_attributes(fields)) for fields, name in found]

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


def _attributes(fields: bytes) -> SFTPAttrs:
    mode, *numbers = fields.split()
    size, uid, gid, atime, mtime, links = map(int, numbers)
    atime, mtime = (min(max(time, 0), 2**32 - 1) for time in (atime, mtime))  # SFTP 3's range
    return SFTPAttrs(
        permissions=int(mode, 16),
        size=size,
        uid=uid,
        gid=gid,
        atime=atime,
        mtime=mtime,
        nlink=links,
    )


def _error(result: CommandResult) -> OSError:
    message = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    if code := _ERRNO_BY_MESSAGE.get(message.rpartition(": ")[2]):
        return os_error(code)
    return os_error(errno.EIO, message or f"The request failed with status {result.returncode}")
