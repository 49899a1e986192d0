"""The `local` transport: commands run on this machine, with no isolation."""

import asyncio
import dataclasses
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Literal

from sandline._builtin.launchers.launch import launch_with
from sandline._builtin.launchers.settings import ShellSettings
from sandline._builtin.launchers.shell import LauncherOptions, Shell, ShellRequest
from sandline._core.errors import ConnectFailed, Unsupported
from sandline._core.hookspecs import hookimpl
from sandline._core.requests import CHUNK, Connection
from sandline._core.target import Options
from sandline._core.tasks import uninterrupted
from sandline._sandbox.transports import ConnectRequest


class LocalOptions(Options):
    launcher: Literal["auto", "python", "sh"] = "auto"


_EXIT_SECONDS = 3

options_model = LocalOptions
accepts_host = False


@hookimpl
@asynccontextmanager
async def sandline_connect(request: ConnectRequest[LocalOptions]) -> AsyncIterator[Connection]:
    if sys.platform != "linux":
        raise Unsupported("local needs Linux; from here, use a remote target such as ssh://")
    settings = dataclasses.replace(
        ShellSettings.of(request, _open_shell, ()),
        options=LauncherOptions(launcher=request.options.launcher),
        # In a frozen program, the executable is that program.
        interpreter=None if hasattr(sys, "frozen") else sys.executable,
        # Copying os.environb for each command would take a tenth of the command's time.
        environment=lambda: getattr(os.environb, "_data", os.environb),
    )
    async with launch_with(settings) as connection:
        yield connection


class _Child:
    """A child process as a `Shell`."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout and process.stderr  # noqa: PT018
        self.stdin, self.stdout, self.stderr = self, process.stdout, process.stderr
        self._writer = process.stdin

    async def write(self, data: bytes, /) -> None:
        self._writer.write(data)
        await self._writer.drain()

    async def resize(self, columns: int, rows: int, /) -> None:
        """There is no terminal to resize."""


@asynccontextmanager
async def _open_shell(request: ShellRequest) -> AsyncIterator[Shell]:
    loop, pipe = asyncio.get_running_loop(), asyncio.subprocess.PIPE
    try:
        transport, protocol = await loop.subprocess_exec(
            lambda: asyncio.subprocess.SubprocessStreamProtocol(CHUNK, loop),
            *request.argv,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,
        )
    except OSError as error:
        raise ConnectFailed(f"cannot start a process ({error}); see `ulimit -a`") from error
    process = asyncio.subprocess.Process(transport, protocol, loop)
    try:
        yield _Child(process)
    finally:
        await uninterrupted(_close(transport, process))


async def _close(
    transport: asyncio.SubprocessTransport, process: asyncio.subprocess.Process
) -> None:
    """Closing its pipes tells a launcher to clean up and exit. One that is stopped is killed."""
    stdin, *outputs = map(transport.get_pipe_transport, range(3))
    if isinstance(stdin, asyncio.WriteTransport) and not stdin.is_closing():
        stdin.abort()
    for output in filter(None, outputs):
        output.close()
    with suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), _EXIT_SECONDS)
    transport.close()
    await process.wait()
