"""A child process as a `RawProcess`, for local_host.py. It needs no call that macOS lacks."""

import asyncio
import os
import signal
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from sandline._core.errors import ConnectFailed, StdinClosed, file_error, survivors
from sandline._core.requests import RawProcess, SpawnRequest
from sandline._core.tasks import Outcome

_GRACE_SECONDS = 2


class LocalProcess(RawProcess):
    def __init__(self, request: SpawnRequest) -> None:
        pipe = subprocess.PIPE
        try:
            self._child = child = subprocess.Popen(
                # The shell gives the statuses 126 and 127 for a program that cannot run.
                ["sh", "-c", 'exec "$@"', "sh", *request.argv],
                bufsize=0,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                cwd=request.cwd,
                env={**os.environ, **request.env},
                start_new_session=True,
            )
        except OSError as error:
            if request.cwd and error.errno and error.filename == request.cwd:
                raise file_error(error.errno, request.cwd) from error
            raise ConnectFailed(f"cannot start a process ({error}); see `ulimit -a`") from error
        assert child.stdin and child.stdout and child.stderr  # noqa: PT018
        self.pid = child.pid
        self.status = Outcome[int]()
        self._pipes = [_End(file) for file in (child.stdin, child.stdout, child.stderr)]
        # asyncio's own subprocesses do not finish while a background process holds a pipe.
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._wait, args=[loop], daemon=True).start()

    def _wait(self, loop: asyncio.AbstractEventLoop) -> None:
        code = self._child.wait()
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(self._exited, code)

    def _exited(self, code: int) -> None:
        self.status.set(code if code >= 0 else 128 - code)
        for pipe in self._pipes:
            pipe.stop_waiting()

    @property
    def stdout(self) -> "_End":
        return self._pipes[1]

    @property
    def stderr(self) -> "_End":
        return self._pipes[2]

    async def write(self, data: bytes) -> None:
        await self._pipes[0].write(data)

    async def close_stdin(self) -> None:
        self._pipes[0].close()

    async def terminate(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            # macOS refuses to signal a group that holds only zombies.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)
            with suppress(TimeoutError):
                await asyncio.wait_for(self.status.get(), _GRACE_SECONDS)
        if not self.status.settled:
            raise survivors()

    async def aclose(self) -> None:
        for pipe in self._pipes:
            pipe.close()


class _End:
    """Our end of a pipe. It ends with the command, even if a background process holds the other."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._number = file, file.fileno()
        os.set_blocking(self._number, False)
        self._loop = asyncio.get_running_loop()
        self._ready = asyncio.Event()
        self._has_exited = False

    async def read(self, size: int, /) -> bytes:
        while not self._file.closed:
            try:
                return os.read(self._number, size)
            except BlockingIOError:
                if self._has_exited:
                    self.close()
                else:
                    await self._until(self._loop.add_reader)
        return b""

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            if self._has_exited or self._file.closed:
                raise StdinClosed("the command has exited or closed its stdin, and takes no input")
            try:
                rest = rest[os.write(self._number, rest) :]
            except BlockingIOError:
                await self._until(self._loop.add_writer)
            except BrokenPipeError:
                self.close()

    async def _until(self, watch: Callable[[int, Callable[[], None]], None]) -> None:
        self._ready.clear()
        watch(self._number, self._ready.set)
        try:
            await self._ready.wait()
        finally:
            self._unwatch()

    def _unwatch(self) -> None:
        if not self._file.closed:  # or the number may be another file's by now
            self._loop.remove_reader(self._number)
            self._loop.remove_writer(self._number)

    def stop_waiting(self) -> None:
        self._has_exited = True
        self._ready.set()

    def close(self) -> None:
        self._unwatch()
        self._file.close()
        self._ready.set()
