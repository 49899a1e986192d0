"""Our ends of a child's pipes or terminal, on the event loop."""

import asyncio
import errno
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from sandline._core.errors import StdinClosed
from sandline._core.pipe import Pipe
from sandline._core.requests import CHUNK
from sandline._core.tasks import logger

_READ_SIZE = 64 << 10


class Output(Pipe):
    """Buffers a child's output. It ends when the child exits, not when the pipe closes."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor: int | None = descriptor
        self._loop = asyncio.get_running_loop()
        self._watching = False
        os.set_blocking(descriptor, False)
        self._watch(True)

    async def read(self, size: int, /) -> bytes:
        chunk = await super().read(size)
        self._watch(not self.full)
        return chunk

    def finish(self, orphan_env: dict[str, str] | None) -> None:
        """Read what the exited child left in the pipe, and close it.

        A background process may still hold the pipe, and closing it would kill that process with
        SIGPIPE. With `orphan_env`, the pipe is handed to a `cat` that discards the output.
        """
        room = CHUNK  # a pipe holds no more; anything further is a background process's
        while room > 0 and (size := self._pull()):
            room -= size
        if self._descriptor is not None and orphan_env is not None:
            _drain(self._descriptor, orphan_env)
        self.close()
        self.end()

    def close(self) -> None:
        if self._descriptor is not None:
            self._watch(False)
            os.close(self._descriptor)
            self._descriptor = None

    def _watch(self, wanted: bool) -> None:
        if self._descriptor is not None and wanted != self._watching:
            self._watching = wanted
            if wanted:
                self._loop.add_reader(self._descriptor, self._on_readable)
            else:
                self._loop.remove_reader(self._descriptor)

    def _on_readable(self) -> None:
        self._pull()
        self._watch(not self.full)

    def _pull(self) -> int:
        if self._descriptor is None:
            return 0
        try:
            data = os.read(self._descriptor, _READ_SIZE)
        except BlockingIOError:
            return 0
        except OSError as error:
            if error.errno != errno.EIO:  # how a terminal says EOF
                raise
            data = b""
        if not data:
            self.close()
        self.feed(data)
        return len(data)


def _drain(descriptor: int, env: dict[str, str]) -> None:
    os.set_blocking(descriptor, True)
    try:
        subprocess.run(
            ["/bin/sh", "-c", "trap '' TERM; exec 3<&0; cat <&3 &"],
            stdin=descriptor,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=env,
            start_new_session=True,
            check=False,
        )
    except OSError as error:
        logger.warning("a background process that writes will get SIGPIPE: %s", error)


class Input:
    def __init__(self, descriptor: int | None) -> None:
        self._descriptor = descriptor
        self._loop = asyncio.get_running_loop()
        self._writable = asyncio.Event()
        if descriptor is not None:
            os.set_blocking(descriptor, False)

    async def write(self, data: bytes, /) -> None:
        rest = memoryview(data)
        while self._descriptor is not None:
            try:
                rest = rest[os.write(self._descriptor, rest) :]
            except BlockingIOError:
                await self._room(self._descriptor)
            except OSError as error:
                if error.errno not in (errno.EPIPE, errno.EIO):
                    raise
                self.close()
            if not rest:
                return
        raise StdinClosed("the command has exited or closed its stdin, and takes no input")

    @contextmanager
    def held_open(self) -> Iterator[None]:
        """Keep the child from seeing end-of-file during the block, even if this is closed."""
        copy = None if self._descriptor is None else os.dup(self._descriptor)
        try:
            yield
        finally:
            if copy is not None:
                os.close(copy)

    async def _room(self, descriptor: int) -> None:
        self._writable.clear()
        self._loop.add_writer(descriptor, self._writable.set)
        try:
            await self._writable.wait()
        finally:
            if self._descriptor is not None:
                self._loop.remove_writer(descriptor)

    def close(self) -> None:
        if self._descriptor is not None:
            self._loop.remove_writer(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = None
            self._writable.set()
