"""Sending a local file or tree."""

import errno
import hashlib
import os
import stat
import tarfile
from collections.abc import Callable, Generator, Iterator
from contextlib import closing

from sandline._builtin.files.local_errors import local_errors
from sandline._builtin.files.script import (
    destination_is_directory,
    not_regular,
    run_script,
    temporary_name,
)
from sandline._builtin.launchers.python.remote.merge import walk
from sandline._builtin.scripts import quote
from sandline._core.errors import file_error
from sandline._core.hookspecs import sandline_write_file
from sandline._core.requests import CHUNK, CopyRequest, Progress, WriteRequest
from sandline._core.tasks import in_thread, logger
from sandline._core.validation import encode
from sandline._core.values import Transfer
from sandline._sandbox.process_table import ProcessTable


async def upload(processes: ProcessTable, copy: CopyRequest) -> Transfer:
    source, destination, user, progress = copy.source, copy.destination, copy.user, copy.progress
    with local_errors(source):
        found = os.stat(source)
    if stat.S_ISDIR(found.st_mode):
        name = temporary_name()
        archive = _Archive(source, skip=name)
        with closing(archive.chunks()) as chunks:
            stream = _FileSource(lambda: _gather(chunks), source, progress)
            await run_script(
                processes,
                ("unpack.sh",),
                destination,
                name,
                user=user,
                source=stream,
                staging=f"{destination}/{name}",
            )
        return Transfer(files=len(archive.files), size=archive.size)

    if not stat.S_ISREG(found.st_mode):
        raise not_regular(source)
    with local_errors(source):
        file = open(source, "rb", buffering=0)  # noqa: SIM115, ASYNC230
    with file:
        request = WriteRequest(
            path=destination,
            source=_FileSource(lambda: file.read(CHUNK), source, progress),
            size=os.fstat(file.fileno()).st_size,
            mode=found.st_mode & 0o777,
            atomic=copy.atomic,
            user=user,
        )
        try:
            receipt = await processes.hooks.call(sandline_write_file, request)
        except IsADirectoryError:
            raise destination_is_directory(destination) from None
    return Transfer(files=1, size=receipt.size)


class _FileSource:
    """A `Source` that does its blocking reads in a thread."""

    def __init__(self, read: Callable[[], bytes], path: str, progress: Progress | None) -> None:
        self._read = read
        self._path = path
        self._progress = progress
        self._pending = b""
        self._sent = 0

    async def read(self, size: int, /) -> bytes:
        with local_errors(self._path):
            data = self._pending or await in_thread(self._read)
        chunk, self._pending = data[:size], data[size:]
        self._sent += len(chunk)
        if self._progress:
            self._progress(self._sent)
        return chunk


def _gather(chunks: Iterator[bytes]) -> bytes:
    batch = bytearray()
    for chunk in chunks:
        batch += chunk
        if len(batch) >= CHUNK:
            break
    return bytes(batch)


class _Archive:
    """Produces the tar stream that `unpack` expects. Symbolic links are stored, not followed."""

    def __init__(self, root: str, skip: str) -> None:
        self.files: list[str] = []
        self.size = 0
        self._root = root
        self._skip = skip  # on `local`, the staging directory may lie inside the tree
        self._digest = hashlib.sha256()
        self._restricted: list[tuple[str, str]] = []

    def chunks(self) -> Generator[bytes, None, None]:
        root_mode = os.stat(self._root).st_mode & 0o1777
        yield _header("tree", tarfile.DIRTYPE, 0o700)
        yield from self._entries()
        yield from _text_member("files", "".join(f"{name}\0" for name in self.files))
        # These modes would block the merge, so they are applied last, and to children first.
        late = self._restricted[::-1]
        yield from _text_member("finish", "\n".join(f"restrict {m} {quote(n)}" for m, n in late))
        yield from _text_member("restricted", "".join(f"{m} {n}\0" for m, n in late))
        yield from _text_member("digest", f"{self.size} {self._digest.hexdigest()} {root_mode:o}\n")
        yield bytes(2 * tarfile.BLOCKSIZE)

    def _entries(self) -> Iterator[bytes]:
        for name, found in walk(self._root, self._skip):
            path, member = self._root + name, f"tree{name}"
            mode = found.st_mode & 0o1777  # set-id bits would grant the remote user's rights
            if stat.S_ISLNK(found.st_mode):
                yield _header(member, tarfile.SYMTYPE, 0o777, link=os.readlink(path))
            elif stat.S_ISDIR(found.st_mode):
                yield _header(member, tarfile.DIRTYPE, mode | 0o700)
                if mode & 0o700 != 0o700:
                    self._restricted.append((f"{mode:o}", f".{name}"))
            elif stat.S_ISREG(found.st_mode):
                self.files.append(f".{name}")
                yield _header(member, tarfile.REGTYPE, mode, found.st_size)
                yield from self._content(path, found.st_size)
            else:
                logger.warning("skipped %r: not a file, a directory or a link", path)

    def _content(self, path: str, size: int) -> Iterator[bytes]:
        left = size
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb", buffering=0) as file:
            while (chunk := file.read(min(left + 1, CHUNK))) and len(chunk) <= left:
                left -= len(chunk)
                self._digest.update(chunk)
                yield chunk
        if left or chunk:
            raise file_error(errno.EIO, path, "The file changed size while it was sent")
        self.size += size
        yield bytes(-size % tarfile.BLOCKSIZE)


def _header(name: str, kind: bytes, mode: int, size: int = 0, link: str = "") -> bytes:
    member = tarfile.TarInfo(name)
    member.type, member.mode, member.size, member.linkname = kind, mode, size, link
    return member.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")


def _text_member(name: str, text: str) -> Iterator[bytes]:
    data = encode(text)
    yield _header(name, tarfile.REGTYPE, 0o600, len(data))
    yield data + bytes(-len(data) % tarfile.BLOCKSIZE)
