"""A child process with raw streams."""

import asyncio
import os
import subprocess
import termios
import threading
from contextlib import ExitStack, suppress

from sandline._builtin.local.descriptors import Input, Output
from sandline._builtin.local.start import start
from sandline._core.errors import ConnectFailed, SandlineError, StdinClosed, StreamConsumed
from sandline._core.pipe import Pipe
from sandline._core.requests import SpawnRequest
from sandline._core.tasks import Outcome


class Child:
    def __init__(
        self, request: SpawnRequest, directory: str | None, tag: tuple[str, str] | None = None
    ) -> None:
        self.status = Outcome[int]()
        self._tag = tag
        self._loop = asyncio.get_running_loop()
        self._terminal: int | None = None
        self._pidfd: int | None = None
        try:
            with ExitStack() as theirs, ExitStack() as ours:
                stdio, (stdin, *outputs) = self._open_stdio(request, theirs, ours)
                self._popen = start(request, directory, dict([tag] if tag else []), stdio)
                ours.pop_all()
        except SandlineError:
            raise
        except OSError as error:
            raise ConnectFailed(f"cannot start a process ({error}); see `ulimit -a`") from error
        self.pid = self._popen.pid
        self.stdin = Input(stdin)
        self._outputs = [Output(descriptor) for descriptor in outputs if descriptor is not None]
        self._no_output = Pipe()
        self._watch_for_exit()

    @property
    def stdout(self) -> Pipe:
        return self._outputs[0]

    @property
    def stderr(self) -> Pipe:
        return self._outputs[1] if len(self._outputs) > 1 else self._no_output

    def _open_stdio(
        self, request: SpawnRequest, theirs: ExitStack, ours: ExitStack
    ) -> tuple[list[int], list[int | None]]:
        """The child's three descriptors, and our ends of them."""

        def closed_by(stack: ExitStack, descriptor: int) -> int:
            stack.callback(os.close, descriptor)
            return descriptor

        if request.terminal:
            master, slave = os.openpty()
            self._terminal, slave = closed_by(ours, master), closed_by(theirs, slave)
            termios.tcsetwinsize(master, request.terminal[::-1])
            return [slave] * 3, [closed_by(ours, os.dup(master)) for _ in ("in", "out")]

        stdio: list[int] = [subprocess.DEVNULL] * 3
        ends: list[int | None] = [None] * 3
        for stream in range(0 if request.has_input else 1, 3):
            reading, writing = os.pipe()
            stdio[stream] = closed_by(theirs, writing if stream else reading)
            ends[stream] = closed_by(ours, reading if stream else writing)
        return stdio, ends

    def _watch_for_exit(self) -> None:
        try:
            self._pidfd = os.pidfd_open(self.pid)
        except (AttributeError, OSError):  # an old kernel, or gVisor
            threading.Thread(target=self._wait_in_thread, daemon=True).start()
        else:
            self._loop.add_reader(self._pidfd, self._exited)

    def _wait_in_thread(self) -> None:
        with suppress(ChildProcessError):
            os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        self._loop.call_soon_threadsafe(self._exited)

    def _exited(self) -> None:
        if self._pidfd is not None:
            self._loop.remove_reader(self._pidfd)
            os.close(self._pidfd)
        try:
            # Popen.wait would make up a 0 for a child that someone else has reaped.
            code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        except ChildProcessError:
            code = 0
            self.status.fail(
                SandlineError("the exit status was lost; this program must not ignore SIGCHLD")
            )
        self._popen.returncode = code
        self.status.set(code if code >= 0 else 128 - code)

        self.stdin.close()
        orphan_env = None
        if self._tag and self._terminal is None:
            orphan_env = {"PATH": os.environ.get("PATH", os.defpath), self._tag[0]: "drain"}
        for output in self._outputs:
            output.finish(orphan_env)
        self._no_output.end()

    async def write(self, data: bytes) -> None:
        await self.stdin.write(data)

    async def close_stdin(self) -> None:
        if self._terminal is not None:
            with suppress(StdinClosed):
                await self.stdin.write(b"\x04")
        self.stdin.close()

    async def resize(self, columns: int, rows: int) -> None:
        if self._terminal is not None:
            termios.tcsetwinsize(self._terminal, (rows, columns))

    async def aclose(self) -> None:
        for output in (self.stdout, self.stderr):
            output.end(StreamConsumed("the spawn() block has ended; read inside it"))
        if self._terminal is not None:
            os.close(self._terminal)
            self._terminal = None
