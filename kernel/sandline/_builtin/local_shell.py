"""A child process as a `Shell`. It uses only calls that both Linux and macOS have."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

from sandline._builtin.launchers.shell import Shell
from sandline._core.errors import ConnectFailed
from sandline._core.requests import CHUNK
from sandline._core.tasks import uninterrupted

_EXIT_SECONDS = 3


@asynccontextmanager
async def open_local_shell(
    argv: Sequence[str], *, env: Mapping[str, str] | None = None
) -> AsyncIterator[Shell]:
    """Run `argv` on this machine, with pipes and in a session of its own.

    This is for a transport that reaches its sandbox through a program, such as `ssh`. `env` is the
    program's whole environment, and by default ours. Leaving the block closes the pipes, and kills
    the program if it does not exit soon after.
    """
    loop, pipe = asyncio.get_running_loop(), asyncio.subprocess.PIPE
    try:
        transport, protocol = await loop.subprocess_exec(
            lambda: asyncio.subprocess.SubprocessStreamProtocol(CHUNK, loop),
            *argv,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env=env,
            start_new_session=True,
        )
    except (FileNotFoundError, PermissionError) as error:
        raise ConnectFailed(
            f"cannot run {argv[0]!r} ({error.strerror}); check that it is installed"
        ) from error
    except OSError as error:
        raise ConnectFailed(f"cannot start a process ({error}); see `ulimit -a`") from error
    process = asyncio.subprocess.Process(transport, protocol, loop)
    try:
        yield _Child(process)
    finally:
        await uninterrupted(_close(transport, process))


class _Child:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout and process.stderr  # noqa: PT018
        self.stdin, self.stdout, self.stderr = self, process.stdout, process.stderr
        self._writer = process.stdin

    async def write(self, data: bytes, /) -> None:
        self._writer.write(data)
        await self._writer.drain()

    async def resize(self, columns: int, rows: int, /) -> None:
        """There is no terminal to resize."""


async def _close(
    transport: asyncio.SubprocessTransport, process: asyncio.subprocess.Process
) -> None:
    """Closing its pipes tells a launcher to clean up and exit. One that is stopped is killed."""
    stdin, *outputs = map(transport.get_pipe_transport, range(3))
    if isinstance(stdin, asyncio.WriteTransport) and not stdin.is_closing():
        stdin.abort()
    for output in filter(None, outputs):
        output.close()
    # nsenter stops when its child does, and stays so after the sh launcher has killed that child.
    _signal_group(process, signal.SIGCONT)
    try:
        await asyncio.wait_for(process.wait(), _EXIT_SECONDS)
    except TimeoutError:
        # This ends what a wrapper script is waiting for. A launcher that must stay survives it.
        _signal_group(process, signal.SIGHUP)
    with suppress(PermissionError, TimeoutError):  # it has become another user
        transport.close()
        await asyncio.wait_for(process.wait(), _EXIT_SECONDS)


def _signal_group(process: asyncio.subprocess.Process, number: int) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)
