"""Running a process to its end within limits of time and output."""

import asyncio
from collections import deque
from contextlib import suppress

from sandline._errors import CommandTimeout, ConnectionLost, OutputLimitExceeded, StdinClosed
from sandline._process import Process
from sandline._tasks import cancel, together
from sandline._values import CommandResult

_DRAIN_SECONDS = 30


class Capture:
    """A sink that keeps a stream's first `head` and last `tail` bytes, and counts the rest."""

    def __init__(self, head: int, tail: int = 0, full: "asyncio.Future[None] | None" = None):
        self._head: list[bytes] = []
        self._head_room = head
        self._tail: deque[bytes] = deque()
        self._tail_room = tail
        self._full = full
        self.dropped = 0

    async def __call__(self, chunk: bytes) -> None:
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


async def run_to_end(
    process: Process, data: bytes, timeout: float | None, max_output: int, truncate: bool
) -> CommandResult:
    full = asyncio.get_running_loop().create_future()
    tail = max_output // 2 if truncate else 0
    stdout, stderr = (Capture(max_output - tail, tail, None if truncate else full) for _ in "12")

    async def exchange() -> None:
        await together(
            _feed(process, data), process.stdout.forward(stdout), process.stderr.forward(stderr)
        )
        await process.wait_status()

    work = asyncio.create_task(exchange())
    try:
        await process._raw.started()  # the time spent waiting for a shell is not the command's
        await asyncio.wait([work, full], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        # A command that exited in time has not timed out, even if its output is still on the way.
        overflowed = full.done()
        cut_short = not work.done() and await process._cut_short()
        timed_out = cut_short and not overflowed
        if not work.done() and not (await asyncio.wait([work], timeout=_DRAIN_SECONDS))[0]:
            raise ConnectionLost("the command has ended, but its last output never arrived")
        await work
    finally:
        await cancel(work)

    result = CommandResult(
        returncode=await process.wait_status(),
        stdout=bytes(stdout),
        stderr=bytes(stderr),
        stdout_dropped=stdout.dropped,
        stderr_dropped=stderr.dropped,
    )
    if timed_out:
        raise CommandTimeout(f"the command ran past its timeout of {timeout:g} s", result)
    if full.done():
        raise OutputLimitExceeded(
            f"the command wrote more than {max_output:,} bytes to "
            f"{'stdout' if stdout.dropped else 'stderr'}; pass a larger max_output or "
            "overflow='truncate', or stream it with spawn()",
            result,
        )
    return result


async def _feed(process: Process, data: bytes) -> None:
    with suppress(StdinClosed):  # a command may exit without reading; its status tells the story
        if data:
            await process.stdin.write(data)
        await process.stdin.close()
