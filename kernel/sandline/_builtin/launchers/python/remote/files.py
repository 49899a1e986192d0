"""Operations on one path. Each follows the same rules as the script of its name in files/."""

from __future__ import annotations

import errno
import os
import stat
from hashlib import sha256

from .failure import Failure
from .merge import not_regular
from .protocol import MAX_DATA

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from io import FileIO

    from .file_call import FileCall

_MAX_LINKS = 40
_DIGEST_LINE = 65
_MISREPORTED_SIZE = 64 << 10
"""The most that a file under /proc or /sys claims to hold."""
_LISTING_STEP = 32 << 10
_NOT_ALLOWED = (errno.EACCES, errno.EPERM, errno.EROFS)


async def write(
    call: FileCall, path: str, size: str, mode: str, may_copy: str, name: str
) -> tuple[object, ...]:
    """Write through a temporary file called `name`. The input is the data, then its SHA-256."""

    def must_copy(code: int) -> bool:
        if not may_copy:
            raise Failure("not-atomic", code=code)
        return True

    path = _follow_links(path)
    old = _check_destination(path)
    final_mode = stat.S_IMODE(old.st_mode) if old else int(mode, 8) if mode else None
    temporary, copies = os.path.join(os.path.dirname(path), name), False
    try:
        file = _create(temporary, is_private=final_mode is not None)
    except OSError as error:
        if not (old and error.errno in _NOT_ALLOWED):
            raise
        copies = must_copy(errno.EACCES)
        temporary = os.path.join(os.environ.get("TMPDIR") or "/tmp", name)
        file = _create(temporary, is_private=True)
    try:
        with file:
            digest = sha256()
            await receive(call, file, int(size), digest.update)
            if await call.read_exactly(_DIGEST_LINE) != f"{digest.hexdigest()}\n".encode():
                raise Failure("corrupt", "its SHA-256 differs")
            new = os.fstat(file.fileno())
            if old and not copies and (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
                try:
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                except OSError:
                    copies = must_copy(errno.EPERM)
            if final_mode is not None and not copies:
                os.fchmod(file.fileno(), final_mode)
        if os.stat(temporary).st_size != int(size):
            raise Failure("corrupt", "its size differs")
        try:
            if not copies:
                os.rename(temporary, path)
        except OSError as error:
            if not (old and error.errno in (errno.EBUSY, errno.EPERM)):
                raise
            copies = must_copy(error.errno)
        if copies and _copy_in_place(temporary, path) != digest.digest():
            raise Failure("corrupt", "its SHA-256 differs")
    finally:
        if os.path.lexists(temporary):
            os.unlink(temporary)
    return size, digest.hexdigest(), int(not copies)


async def read(
    call: FileCall, path: str, limit: str, offset: str = "0", length: str = ""
) -> tuple[object, ...]:
    """Send a regular file or part of it, and return its mode and SHA-256."""
    found = os.stat(path)
    if stat.S_ISDIR(found.st_mode):
        raise _error(errno.EISDIR)
    if not stat.S_ISREG(found.st_mode):
        raise not_regular(path)
    digest = sha256()
    with open_regular(path) as file:
        size = os.fstat(file.fileno()).st_size
        if int(offset) < 0 and size <= _MISREPORTED_SIZE:
            size = len(file.readall())
            file.seek(0)
        at = max(int(offset) + (size if int(offset) < 0 else 0), 0)
        end = at + int(length or 1 << 62)
        if limit and min(size, end) - at > int(limit):
            raise Failure("limit")
        if at:
            file.seek(min(at, size) if size else at)
        # Files under /proc and /sys misreport their size, so it only ends a file that is growing.
        while at < size or os.fstat(file.fileno()).st_size <= size:
            wanted = min(max(size - at, 0) or MAX_DATA, MAX_DATA, end - at)
            if not (data := os.read(file.fileno(), wanted)):
                break
            digest.update(data)
            at += len(data)
            await call.send(data)
    return f"{stat.S_IMODE(found.st_mode):o}", digest.hexdigest()


async def describe(call: FileCall, path: str, how: str) -> tuple[object, ...]:
    if how != "list":
        await call.send(_entry(b"", os.stat(path, follow_symlinks=how == "follow")))
        return ()
    pending = bytearray()
    directory = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with os.scandir(directory) as entries:
            for entry in entries:
                try:
                    pending += _entry(os.fsencode(entry.name), entry.stat(follow_symlinks=False))
                except FileNotFoundError:  # it has just been removed
                    continue
                if len(pending) > _LISTING_STEP:
                    await call.send(bytes(pending))
                    pending.clear()
    finally:
        os.close(directory)
    await call.send(bytes(pending))
    return ()


def _entry(name: bytes, found: os.stat_result) -> bytes:
    numbers = (found.st_mode, found.st_size, found.st_uid, found.st_gid, found.st_nlink)
    times = (found.st_atime_ns // 10**9, *divmod(found.st_mtime_ns, 10**9))
    return b"%x %d %d %d %d %d %d .%09d ./%s/\n" % (*numbers, *times, name)


def open_regular(path: str, flags: int = 0) -> FileIO:
    """Open for reading, without blocking if the file has just been replaced by a FIFO."""
    return open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | flags), "rb", buffering=0)


async def receive(call: FileCall, file: FileIO, size: int, seen: Callable[[bytes], None]) -> None:
    """Write `size` bytes from the client to a file."""
    while size:
        data = await call.read(min(size, MAX_DATA))
        seen(data)
        size -= len(data)
        while data:
            data = data[os.write(file.fileno(), data) :]


def make_directories(path: str) -> None:
    try:
        os.makedirs(path, exist_ok=True)
    except FileExistsError:  # a file or a dangling link is in the way
        raise _error(errno.ENOTDIR) from None


def _error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def _follow_links(path: str) -> str:
    for _ in range(_MAX_LINKS):
        if not os.path.islink(path):
            return path
        path = os.path.join(os.path.dirname(path), os.readlink(path))
    raise _error(errno.ELOOP)


def _check_destination(path: str) -> os.stat_result | None:
    """Return what is known of the file to be replaced. If there is none, make its parents."""
    if os.path.basename(path) in ("", ".", ".."):
        raise _error(errno.EISDIR)
    try:
        old = os.stat(path)
    except FileNotFoundError:
        make_directories(os.path.dirname(path) or ".")
        return None
    if stat.S_ISDIR(old.st_mode):
        raise _error(errno.EISDIR)
    if not stat.S_ISREG(old.st_mode):
        raise not_regular(path)
    # Root may write anything, but a file with no write bit was meant to stay as it is.
    if not old.st_mode & 0o222:
        raise _error(errno.EACCES)
    if not os.access(path, os.W_OK, effective_ids=True):
        os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))  # this raises the reason
    return old


def _create(path: str, *, is_private: bool) -> FileIO:
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    return open(os.open(path, flags, 0o600 if is_private else 0o666), "wb", buffering=0)


def _copy_in_place(source: str, path: str) -> bytes:
    """Overwrite a file where it lies, and return the digest of what it then holds."""
    with open(source, "rb") as new, open(os.open(path, os.O_WRONLY | os.O_TRUNC), "wb") as file:
        while data := new.read(MAX_DATA):
            file.write(data)
    digest = sha256()
    with open(path, "rb") as written:
        while data := written.read(MAX_DATA):
            digest.update(data)
    return digest.digest()
