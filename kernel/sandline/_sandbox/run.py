"""`Sandbox.run`: feeding a process and collecting its output, within time and size limits."""

import asyncio
import copy
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Self

from sandline._core import validation
from sandline._core.errors import (
    CommandFailed,
    ConnectionLost,
    InvalidRequest,
    OutputLimitExceeded,
    SandlineError,
    StdinClosed,
)
from sandline._core.tasks import cancel, together
from sandline._core.values import CommandResult
from sandline._sandbox.process import Process
from sandline._sandbox.streams import Reader
from sandline._sandbox.timeout import Timer, timed_out, timeout_error

_SILENCE_SECONDS = 30
_SALVAGE_SECONDS = 1


class Capture:
    """A sink that keeps a stream's first `head` and last `tail` bytes, and counts the rest."""

    def __init__(self, head: int, tail: int = 0, full: "asyncio.Future[None] | None" = None):
        self._head: list[bytes] = []
        self._head_room = head
        self._tail: deque[bytes] = deque()
        self._tail_room = tail
        self._full = full
        self.seen = self.dropped = 0

    async def __call__(self, chunk: bytes) -> None:
        self.seen += len(chunk)
        if head := chunk[: self._head_room]:
            self._head.append(head)
            self._head_room -= len(head)
        if rest := chunk[len(head) :]:
            self._tail.append(rest)
            self._tail_room -= len(rest)
        while self._tail_room < 0:
            oldest = self._tail.popleft()
            excess = min(len(oldest), -self._tail_room)
            if excess < len(oldest):
                self._tail.appendleft(oldest[excess:])
            self._tail_room += excess
            self.dropped += excess
        if self.dropped and self._full and not self._full.done():
            self._full.set_result(None)

    def __bytes__(self) -> bytes:
        return b"".join([*self._head, *self._tail])


class RunLimits(NamedTuple):
    timeout: float | None
    max_output: int
    truncate: bool

    @classmethod
    def checked(cls, timeout: float | None, max_output: int, overflow: str) -> Self:
        validation.check_timeout(timeout)
        validation.check_size(max_output, "max_output")
        if overflow not in ("raise", "truncate"):
            raise InvalidRequest(f"overflow is 'raise' or 'truncate', not {overflow!r}")
        return cls(timeout, max_output, overflow == "truncate")


def check_status(result: CommandResult, hint: str = "") -> CommandResult:
    if result.returncode:
        stderr_tail = result.stderr[-500:].decode(errors="replace").strip()
        detail = f"; its stderr ends with {stderr_tail!r}" if stderr_tail else ""
        raise CommandFailed(f"the command exited with {result.returncode}{detail}{hint}", result)
    return result


async def run_to_end(
    process: Process, data: bytes, limits: RunLimits, resume: float
) -> CommandResult:
    timeout, max_output, truncate = limits
    full = asyncio.get_running_loop().create_future()
    tail = max_output // 2 if truncate else 0
    stdout, stderr = (Capture(max_output - tail, tail, None if truncate else full) for _ in "12")

    async def exchange() -> None:
        feeding = [_feed(process, data)] if data else []
        if not data:
            await _feed(process, b"")
        await together(*feeding, process.stdout.forward(stdout), process.stderr.forward(stderr))
        await process.wait_status()

    work = asyncio.create_task(exchange())
    timer = Timer(process, timeout) if timeout and not process._sandbox_keeps_time else None
    endings = [work, full, timer.task] if timer else [work, full]
    try:
        await process._raw.started()
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        was_killed = timer and await timer.stop()
        if full.done():
            await process._terminate_if_running()
        await _last_output(work, lambda: stdout.seen + stderr.seen, _SILENCE_SECONDS + resume)
        await work
    except ConnectionLost as error:
        await cancel(work)
        await together(_salvage(process.stdout, stdout), _salvage(process.stderr, stderr))
        loss = copy.copy(error)  # other calls raise the same object
        loss.stdout, loss.stdout_dropped = bytes(stdout), stdout.dropped
        loss.stderr, loss.stderr_dropped = bytes(stderr), stderr.dropped
        raise loss from error.__cause__
    finally:
        await cancel(*endings)

    result = CommandResult(
        returncode=await process.wait_status(),
        stdout=bytes(stdout),
        stderr=bytes(stderr),
        stdout_dropped=stdout.dropped,
        stderr_dropped=stderr.dropped,
        oom_killed=getattr(process._raw, "oom_killed", None),  # older transports lack it
    )
    if timeout and (was_killed or timed_out(process)):
        raise timeout_error(timeout, result)
    if not truncate and (stdout.dropped or stderr.dropped):
        raise OutputLimitExceeded(
            f"the command wrote more than {max_output:,} bytes to "
            f"{'stdout' if stdout.dropped else 'stderr'}; pass a larger max_output or "
            "overflow='truncate', or stream it with spawn()",
            result,
        )
    return result


async def _last_output(
    work: "asyncio.Task[None]", received: Callable[[], int], patience: float
) -> None:
    """Wait for the rest of a dead command's output, for as long as it keeps arriving."""
    while not work.done():
        before = received()
        await asyncio.wait([work], timeout=patience)
        if not work.done() and received() == before:
            raise ConnectionLost("the command has ended, but its last output never arrived")


async def _salvage(stream: Reader, capture: Capture) -> None:
    """Take the output that arrived before the connection broke, and has not been read yet."""
    with suppress(SandlineError, TimeoutError):
        async with asyncio.timeout(_SALVAGE_SECONDS):
            await stream.forward(capture)


async def _feed(process: Process, data: bytes) -> None:
    with suppress(StdinClosed):  # a command may exit without reading its input
        if data:
            await process.stdin.write(data)
        await process.stdin.close()
