"""Reading and writing one file, verified by SHA-256."""

import errno
import hashlib

from sandline._builtin.files.script import run_script, temporary_name
from sandline._core.errors import IntegrityError, file_error, too_large
from sandline._core.requests import ReadRequest, Sink, WriteRequest
from sandline._core.values import Receipt
from sandline._sandbox.process_table import ProcessTable


async def write_file(processes: ProcessTable, request: WriteRequest) -> Receipt:
    source = _WithDigest(request)
    size, sha256, atomic = await run_script(
        processes,
        ("write.sh",),
        request.path,
        str(request.size),
        "" if request.mode is None else f"{request.mode:o}",
        "" if request.atomic else "yes",
        temporary_name(),
        user=request.user,
        source=source,
    )
    if (int(size), sha256) != (request.size, source.digest.hexdigest()):
        raise IntegrityError(f"{request.path!r} does not hold the bytes that were sent")
    return Receipt(size=int(size), sha256=sha256, atomic=atomic == "1")


async def read_file(processes: ProcessTable, request: ReadRequest, *part: int | None) -> int:
    """`part` is an offset and a length."""
    numbers = ("" if n is None else str(min(int(n), 1 << 62)) for n in (request.limit, *part))
    return await receive(processes, "read.sh", request, *numbers)


async def receive(
    processes: ProcessTable, script: str, request: ReadRequest, *arguments: str
) -> int:
    """Run a script that sends bytes, check them against its digest, and return their mode."""
    sink = _HashingSink(request.sink, request.limit, request.path)
    mode, sha256 = await run_script(
        processes, ("send.sh", script), request.path, *arguments, user=request.user, sink=sink
    )
    if sha256 != sink.digest.hexdigest():
        raise IntegrityError(f"the bytes that arrived from {request.path!r} are not those sent")
    return int(mode, 8)


class HashingSource:
    """Yields the bytes of a write. Raises if their number is not as announced."""

    def __init__(self, request: WriteRequest) -> None:
        self.digest = hashlib.sha256()
        self.left = request.size
        self._source, self._path = request.source, request.path

    async def read(self, size: int, /) -> bytes:
        chunk = await self._source.read(size)
        self.left -= len(chunk)
        if self.left < 0 or (self.left and not chunk):
            raise file_error(errno.EIO, self._path, "The source changed size while it was sent")
        self.digest.update(chunk)
        return chunk


class _WithDigest(HashingSource):
    """Yields their SHA-256 after them."""

    _finished = False

    async def read(self, size: int, /) -> bytes:
        if self._finished:
            return b""
        chunk = await super().read(size)
        self._finished = not chunk
        return chunk or f"{self.digest.hexdigest()}\n".encode()


class _HashingSink:
    def __init__(self, sink: Sink, limit: int | None, path: str) -> None:
        self.digest = hashlib.sha256()
        self._sink = sink
        self._limit = limit
        self._path = path
        self._size = 0

    async def __call__(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._limit is not None and self._size > self._limit:  # it grew, or is under /proc
            raise too_large(self._path)
        self.digest.update(chunk)
        await self._sink(chunk)
