"""`pty:`, a terminal on this machine."""

import asyncio
import os
import shutil
import signal
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager

from ptyprocess import PtyProcess  # type: ignore[import-untyped]

from sandline import ConnectFailed, ConnectionLost, Unsupported
from sandline.plugin import (
    Connection,
    ConnectRequest,
    LauncherOptions,
    Shell,
    ShellRequest,
    hookimpl,
    launch,
    uninterrupted,
)
from sandline_daytona_pty._shell import shell_on

_READ_SIZE = 64 << 10


class PtyOptions(LauncherOptions):
    login_shell: str | None = None
    """Start from this shell and its profile, as Daytona does, instead of from a plain `sh`."""


options_model = PtyOptions
accepts_host = False


@hookimpl
@asynccontextmanager
async def sandline_connect(request: ConnectRequest[PtyOptions]) -> AsyncIterator[Connection]:
    if sys.platform != "linux":
        raise Unsupported("pty needs Linux; from here, use a target such as docker: or ssh://")
    options = request.options
    name = options.login_shell or "sh"
    if not (program := shutil.which(name) or shutil.which(name, path=os.defpath)):
        raise ConnectFailed(f"there is no shell {name!r}; install it or correct login_shell")
    argv = [program, "-i", "-l"] if options.login_shell else [program]
    environment = dict(os.environ)

    @asynccontextmanager
    async def open_shell(shell: ShellRequest) -> AsyncIterator[Shell]:
        async with (
            open_terminal(argv, environment) as terminal,
            shell_on(terminal, shell, options, is_remote=False) as pipes,
        ):
            yield pipes

    async with launch(request, open_shell) as connection:
        yield connection


@asynccontextmanager
async def open_terminal(
    argv: Sequence[str], environment: Mapping[str, str]
) -> AsyncIterator["LocalTerminal"]:
    process = PtyProcess.spawn(list(argv), env=environment, preexec_fn=_reset_signals)
    try:
        yield LocalTerminal(process.fd)
    finally:
        process.delayafterclose = 0
        # The process is the session leader, so its helper processes get a HUP.
        process.kill(signal.SIGKILL)
        try:
            await uninterrupted(asyncio.to_thread(process.wait))
        finally:
            process.close()


def _reset_signals() -> None:
    """Restore default signal handling in the child.

    Python ignores PIPE and XFSZ, and a shell cannot re-enable a signal that was ignored when it
    started.
    """
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals():
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


class LocalTerminal:
    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        os.set_inheritable(descriptor, False)
        self._descriptor = descriptor
        self._loop = asyncio.get_running_loop()

    async def read(self) -> bytes:
        data = b""
        while not data:
            await self._until(self._loop.add_reader, self._loop.remove_reader)
            try:
                # One read gives 4 KiB at most.
                while len(data) < _READ_SIZE and (chunk := os.read(self._descriptor, _READ_SIZE)):
                    data += chunk
            except BlockingIOError:
                continue
            except OSError:  # EIO means that no process has the terminal open any more
                pass
            break
        return data

    async def write(self, data: bytes, /) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self._descriptor, rest) :]
            except BlockingIOError:
                await self._until(self._loop.add_writer, self._loop.remove_writer)
            except OSError as error:
                raise ConnectionLost(f"the terminal closed ({error.strerror})") from error

    async def _until(self, watch: Callable[..., None], unwatch: Callable[[int], object]) -> None:
        ready = asyncio.Event()
        watch(self._descriptor, ready.set)
        try:
            await ready.wait()
        finally:
            unwatch(self._descriptor)
