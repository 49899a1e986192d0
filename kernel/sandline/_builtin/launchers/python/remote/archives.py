"""Sending and receiving trees as tar archives, as files/pack.sh and unpack.sh do.

The standard library's tarfile is too slow to import, and cannot pause in the middle of a stream.
"""

from __future__ import annotations

import errno
import os
import stat
from hashlib import sha256

from . import merge
from .failure import Failure, file_failure
from .files import make_directories, open_regular, receive
from .protocol import MAX_DATA

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .file_call import FileCall

_BLOCK = 512
_FILE, _HARD_LINK, _LINK, _DIRECTORY, _FIFO = b"0", b"1", b"2", b"5", b"6"
_LONG_NAME, _LONG_LINK = b"L", b"K"
_FIELD = 100


async def pack(call: FileCall, root: str) -> tuple[object, ...]:
    """Send a directory's contents, and return the archive's SHA-256."""
    digest, pending = sha256(), bytearray()
    first_names: dict[tuple[int, int], str] = {}

    async def add(data: bytes, at_least: int = MAX_DATA) -> None:
        pending.extend(data)
        if len(pending) >= at_least:
            digest.update(pending)
            await call.send(bytes(pending))
            pending.clear()

    async def add_file(path: str, name: str) -> None:
        with open_regular(path, os.O_NOFOLLOW) as file:
            found = os.fstat(file.fileno())
            if found.st_nlink > 1:
                first = first_names.setdefault((found.st_dev, found.st_ino), name)
                if first != name:
                    return await add(_header(name, _HARD_LINK, found.st_mode, link=first))
            # What is appended from now on is left out, so a log is sent as it stands now.
            await add(_header(name, _FILE, found.st_mode, left := found.st_size))
            while left:
                if not (data := os.read(file.fileno(), min(left, MAX_DATA))):
                    raise OSError(errno.EIO, "The file shrank while it was sent", path)
                left -= len(data)
                await add(data)
            return await add(bytes(-found.st_size % _BLOCK))

    await add(_header(".", _DIRECTORY, os.stat(root).st_mode))
    try:
        for name, found in merge.walk(root):
            try:
                if stat.S_ISREG(found.st_mode):
                    await add_file(root + name, f".{name}")
                elif stat.S_ISLNK(found.st_mode):
                    await add(_header(f".{name}", _LINK, 0o777, link=os.readlink(root + name)))
                else:  # the client skips what is not a directory, with a warning
                    kind = _DIRECTORY if stat.S_ISDIR(found.st_mode) else _FIFO
                    await add(_header(f".{name}", kind, found.st_mode))
            except FileNotFoundError:  # it was removed after it was listed
                continue
    except OSError as error:
        raise file_failure(error, error.filename or "") from None
    await add(bytes(2 * _BLOCK), at_least=0)
    return 0, digest.hexdigest()


async def unpack(call: FileCall, root: str, name: str) -> tuple[object, ...]:
    """Merge an archive into `root`. It is verified in a directory called `name` first."""
    root_is_new = not os.path.isdir(root)
    make_directories(root)
    os.mkdir(staging := f"{root}/{name}", 0o700)
    try:
        modes, root_mode = await _receive_tree(call, staging)
        moves = []
        try:
            for entry in merge.plan(staging, root):
                moves.append(entry)
                await call.pause()
        except OSError as error:
            raise file_failure(error, error.filename or "") from None
        await call.complete(merge.merge(staging, root, moves, modes, name))
    finally:
        await call.complete(merge.remove(staging))
    if root_is_new:
        os.chmod(root, root_mode)
    return ()


async def _receive_tree(call: FileCall, staging: str) -> tuple[dict[str, int], int]:
    """Unpack what files/upload.py sends. Return the directories' modes, and the root's."""
    digest, modes, texts = sha256(), {}, {}
    while (header := await call.read_exactly(_BLOCK)) != bytes(_BLOCK):
        kind, size, mode = header[156:157], _number(header[124:136]), _number(header[100:108])
        if _number(header[148:156]) != _checksum(header):
            raise Failure("corrupt", "a header is damaged")
        if kind in (_LONG_NAME, _LONG_LINK):
            texts[kind] = await call.read_exactly(size)
        else:
            member = _text(texts.pop(_LONG_NAME, header[:_FIELD])).rstrip("/")
            link = _text(texts.pop(_LONG_LINK, header[157 : 157 + _FIELD]))
            name = member[len("tree") :]
            if not member.startswith("tree/"):
                texts[member.encode()] = await call.read_exactly(size)
            elif kind == _DIRECTORY:
                os.mkdir(staging + name, 0o700)
                modes[name] = mode
            elif kind == _LINK:
                os.symlink(link, staging + name)
            else:
                with open(staging + name, "xb", buffering=0) as file:
                    await receive(call, file, size, digest.update)
                    os.fchmod(file.fileno(), mode)
        await call.read_exactly(-size % _BLOCK)
    _, expected, root_mode = texts[b"digest"].split()
    if expected.decode() != digest.hexdigest():
        raise Failure("corrupt", "its SHA-256 differs")
    for entry in texts[b"restricted"].split(b"\0")[:-1]:
        restricted, _, relative = entry.partition(b" .")
        modes[os.fsdecode(relative)] = int(restricted, 8)
    return modes, int(root_mode, 8)


def _text(field: bytes) -> str:
    return os.fsdecode(field.partition(b"\0")[0])


def _number(field: bytes) -> int:
    """Octal, or binary if the top bit is set."""
    return int.from_bytes(field[1:], "big") if field[0] & 0x80 else int(field.strip(b"\0 "), 8)


def _checksum(header: bytes) -> int:
    return sum(header[:148] + b" " * 8 + header[156:])


def _header(name: str, kind: bytes, mode: int, size: int = 0, link: str = "") -> bytes:
    """A member's header in GNU's format, after those for a name or link that is too long for it."""
    blocks, path, target = b"", os.fsencode(name), os.fsencode(link)
    for long_kind, text in ((_LONG_NAME, path), (_LONG_LINK, target)):
        if len(text) > _FIELD:
            blocks += _header("././@LongLink", long_kind, 0, len(text) + 1)
            blocks += text + bytes(_BLOCK - len(text) % _BLOCK)
    header = b"".join(
        [
            path[:_FIELD].ljust(_FIELD, b"\0"),
            b"%07o\0%07o\0%07o\0" % (stat.S_IMODE(mode), 0, 0),
            b"\x80" + size.to_bytes(11, "big"),
            b"%011o\0%8s%s" % (0, b"", kind),
            target[:_FIELD].ljust(_FIELD, b"\0"),
            b"ustar  \0",
        ]
    ).ljust(_BLOCK, b"\0")
    return blocks + header[:148] + b"%06o\0 " % _checksum(header) + header[156:]
