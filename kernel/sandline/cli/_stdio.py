"""Connecting a process to this one's stdin, stdout and stderr.

Those descriptors are shared with the user's shell, so they must stay blocking. Each is served by
a daemon thread, which cannot hold up an exit.
"""

import asyncio
import errno
import os
import queue
import select
import threading
from collections.abc import Callable
from contextlib import suppress

from sandline._core.errors import OutputDropped, StdinClosed
from sandline._core.requests import CHUNK
from sandline._core.tasks import Outcome, cancel, logger, together
from sandline._sandbox.process import Process
from sandline._sandbox.streams import Reader


async def show_output(process: Process) -> None:
    async def show(stream: Reader, descriptor: _Descriptor) -> None:
        while True:
            try:
                await stream.forward(descriptor.write)
                return
            except OutputDropped as gap:
                name = "stdout" if stream is process.stdout else "stderr"
                logger.warning(
                    f"{gap.size:,} bytes of {name} were not kept, from offset {gap.offset:,}; "
                    "to keep more, start a job with --max-output"
                )

    await together(show(process.stdout, _Descriptor(1)), show(process.stderr, _Descriptor(2)))


async def attach(process: Process) -> int:
    """Stream both ways until the process exits, and return its status."""

    async def feed() -> None:
        stdin = _Descriptor(0)
        with suppress(StdinClosed):
            while chunk := await stdin.read():
                await process.stdin.write(chunk)
            await process.stdin.close()

    outputs = asyncio.create_task(show_output(process))
    feeding = asyncio.create_task(feed())
    try:
        await asyncio.wait([outputs, feeding], return_when=asyncio.FIRST_COMPLETED)
        if feeding.done():
            feeding.result()  # a failed read must not look like end-of-file
        await outputs
        return await process.wait_status()
    finally:
        await cancel(outputs, feeding)


class _Descriptor:
    def __init__(self, number: int) -> None:
        self._number = number
        self._loop = asyncio.get_running_loop()
        self._jobs = queue.SimpleQueue[tuple[Callable[[], bytes], Outcome[bytes]]]()
        threading.Thread(target=self._serve, daemon=True).start()

    async def read(self) -> bytes:
        return await self._submit(self._read)

    async def write(self, data: bytes) -> None:
        await self._submit(lambda: self._write(data))

    async def _submit(self, job: Callable[[], bytes]) -> bytes:
        outcome = Outcome[bytes]()
        self._jobs.put((job, outcome))
        return await outcome.get()

    def _serve(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            while True:
                job, outcome = self._jobs.get()
                try:
                    self._loop.call_soon_threadsafe(outcome.set, job())
                except OSError as error:
                    self._loop.call_soon_threadsafe(outcome.fail, error)

    def _read(self) -> bytes:
        while True:
            try:
                return os.read(self._number, CHUNK)
            except BlockingIOError:
                select.select([self._number], [], [])
            except OSError as error:
                if error.errno == errno.EBADF:  # as nohup leaves it
                    return b""
                raise

    def _write(self, data: bytes) -> bytes:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self._number, rest) :]
            except BlockingIOError:
                select.select([], [self._number], [])
        return b""
