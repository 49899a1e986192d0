"""The client's state for one call: its streams, their credit, and its result."""

import asyncio
import errno
from collections.abc import Callable

from sandline._builtin.launchers.python.channel import Channel
from sandline._builtin.launchers.python.remote import protocol
from sandline._builtin.launchers.python.remote.protocol import CREDIT, STDERR, STDIN, STDOUT, pack
from sandline._core.errors import (
    ConnectFailed,
    IntegrityError,
    InvalidRequest,
    SandlineError,
    StdinClosed,
    file_error,
    job_lost,
    no_such_job,
    not_atomic,
    survivors,
    too_large,
)
from sandline._core.pipe import Pipe
from sandline._core.tasks import Outcome
from sandline._core.validation import decode, too_many_arguments

_LIMITS = {errno.EAGAIN: "processes", errno.ENOMEM: "memory", errno.ENOSPC: "terminals"}
_LIMITS |= dict.fromkeys((errno.EMFILE, errno.ENFILE), "open files")


class _Output(Pipe):
    """Returns credit to the sandbox as the caller reads."""

    def __init__(self, return_credit: Callable[[int], None]) -> None:
        super().__init__(limit=protocol.OUTPUT_CREDIT + 1)
        self._return_credit = return_credit
        self._consumed = 0

    async def read(self, size: int, /) -> bytes:
        chunk = await super().read(size)
        self._consumed += len(chunk)
        if self._consumed >= protocol.OUTPUT_CREDIT // 4 and not self.ended:
            self._return_credit(self._consumed)
            self._consumed = 0
        return chunk


class Call:
    """`path` is what an error names, unless the sandbox names another."""

    def __init__(self, channel: Channel, number: int, path: str = "", credit: int = 0) -> None:
        self.number = number
        self.deadline: float | None = None
        """When the sandbox should have killed the command, by the event loop's clock."""
        self.stdout = _Output(lambda size: self.send(CREDIT, pack(STDOUT, size)))
        self.stderr = _Output(lambda size: self.send(CREDIT, pack(STDERR, size)))
        self.start = Outcome[bytes]()
        self.result = Outcome[list[bytes]]()
        self._channel = channel
        self._path = path
        self._credit = credit
        self._takes_input = True
        self._may_write = asyncio.Event()

    @property
    def is_over(self) -> bool:
        """True once the sandbox has nothing more to say about this call."""
        return self.result.settled and self.stdout.ended and self.stderr.ended

    def send(self, kind: int, payload: bytes = b"") -> None:
        self._channel.send(kind, self.number, payload)

    async def write(self, data: bytes) -> None:
        sent = 0
        self._require_input()
        while sent < len(data):
            if not self._credit:
                self._may_write.clear()
                await self._may_write.wait()
            else:
                size = min(await self._channel.take_turn(), self._credit, len(data) - sent)
                self._require_input()
                self.send(STDIN, data[sent : sent + size])
                self._credit -= size
                sent += size
            self._require_input()

    def _require_input(self) -> None:
        if self.result.settled or not self._takes_input:
            closed = StdinClosed("the command has exited or closed its stdin, and takes no input")
            raise self.result.error or closed

    def handle(self, kind: int, payload: bytes) -> None:
        """Take a frame from the sandbox. Raises ValueError if it makes no sense."""
        if kind in (STDOUT, STDERR):
            output = self.stdout if kind == STDOUT else self.stderr
            if payload:
                output.feed(payload)
            else:
                output.end()
            if output.full:
                raise ValueError("it sent more output than it had credit for")
        elif kind == CREDIT:
            size = int(payload.partition(b"\0")[2])
            self._credit += max(size, 0)
            self._takes_input &= bool(size)
            self._may_write.set()
        elif kind == protocol.STARTED:
            self.start.set(payload)
        elif kind == protocol.DONE:
            self.finish(payload.split(b"\0"))
            self._may_write.set()
        elif kind == protocol.FAILED:
            self.fail(_error(*map(decode, payload.split(b"\0", 3)), default_path=self._path))

    def discard(self, error: SandlineError) -> None:
        """Tell the sandbox that nobody will read the rest, and fail what is not finished."""
        if not self.is_over:
            self.send(protocol.DISCARD)
            self.fail(error)
            self._channel.forget(self.number)

    def finish(self, report: list[bytes]) -> None:
        self.result.set(report)
        self.stdout.end()
        self.stderr.end()

    def fail(self, error: SandlineError) -> None:
        """Fail the parts that are not finished. A result or stream that is complete stays valid."""
        self.start.fail(error)
        self.result.fail(error)
        self.stdout.end(error)
        self.stderr.end(error)
        self._may_write.set()


def _error(
    kind: str, name: str = "", reason: str = "", path: str = "", *, default_path: str
) -> SandlineError:
    code = getattr(errno, name) if name in errno.errorcode.values() else errno.EIO
    path = path or default_path
    match kind:
        case "file":
            return file_error(code, path, reason)
        case "not-atomic":
            return not_atomic(code, path)
        case "limit":
            return too_large(path)
        case "corrupt":
            return IntegrityError(f"{path!r} was not written as sent: {reason}")
        case "invalid":
            return InvalidRequest(reason)
        case "arguments":
            return too_many_arguments()
        case "no-job":
            return no_such_job(path)
        case "job-lost":
            return job_lost(path)
        case "survivors":
            return survivors()
        case "resources":
            if not (limit := _LIMITS.get(code)):
                return file_error(code, path)
            return ConnectFailed(
                f"nothing could start, because the sandbox is at its limit on {limit} ({name}); "
                "call end_processes(), or raise the limit"
            )
    raise ValueError(f"it reported a failure of the unknown kind {kind!r}")
