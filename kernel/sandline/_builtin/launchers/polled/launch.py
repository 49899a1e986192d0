"""`launch_polled`, and the shell that it makes out of a relay."""

import asyncio
import dataclasses
import math
import shlex
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from typing import Any

from sandline._builtin.launchers.launch import launch_with
from sandline._builtin.launchers.polled.relay import Relay, Run, Service
from sandline._builtin.launchers.settings import ShellSettings
from sandline._builtin.launchers.shell import Shell, ShellRequest
from sandline._core.errors import InvalidRequest, SandlineError, Unsupported
from sandline._core.pipe import Pipe
from sandline._core.requests import Capability, Connection
from sandline._core.tasks import cancel, logger, uninterrupted
from sandline._core.validation import encode
from sandline._sandbox.transports import ConnectRequest

_LEAST_COMMAND, _LEAST_OUTPUT = 8000, 1000
_STOP_SECONDS = 5


@asynccontextmanager
async def launch_polled(
    request: ConnectRequest[Any],
    run: Run,
    *,
    capabilities: Collection[Capability] = (),
    max_command: int = 64_000,
    max_output: int = 64_000,
    max_wait: float = 3,
) -> AsyncIterator[Connection]:
    """Like `launch`, for a service that can only run a command line and return its output.

    `run` runs a command line in the sandbox and returns its stdout, or raises. Two or three calls
    may overlap. The sandbox needs Python, and must keep background processes between calls.

    `max_command` and `max_output` are the most characters that the service takes and returns.
    `max_wait` is how many seconds a call waits for output. It must be below the service's timeout.

    The connection has the capabilities `link` and `polled`, besides those that you give. Input and
    environment variables travel in the command lines, so guarantee L2 does not hold.
    """
    if max_command < _LEAST_COMMAND or max_output < _LEAST_OUTPUT or not 0 < max_wait < math.inf:
        raise InvalidRequest(
            f"max_command must be at least {_LEAST_COMMAND}, max_output at least {_LEAST_OUTPUT}, "
            "and max_wait a positive number"
        )
    service = Service(run=run, max_command=max_command, max_output=max_output, max_wait=max_wait)
    is_checked = False

    @asynccontextmanager
    async def open_shell(asked: ShellRequest) -> AsyncIterator[Shell]:
        nonlocal is_checked
        shell = _PolledShell(service)
        try:
            # Every poll renews the relay's lease, so that must be longer than one poll.
            await shell.start(math.ceil(max(settings.options.lease, 2 * max_wait)))
            if not is_checked:
                await shell.relay.check_service()
                is_checked = True
            shell.run(asked.argv)
            yield shell
        finally:
            await uninterrupted(shell.close())

    # The launcher supplies terminals and users, since these shells cannot.
    native = frozenset[Capability]({*capabilities, "link", "polled"}) - {"terminal", "user"}
    settings = dataclasses.replace(ShellSettings.of(request, open_shell, native), needs_python=True)
    if settings.options.launcher == "sh":
        raise Unsupported("a polled sandbox needs the Python launcher; leave out launcher=sh")
    async with launch_with(settings, native) as connection:
        yield connection


class _PolledShell:
    """Only for a framed program, since its stderr arrives on stdout."""

    def __init__(self, service: Service) -> None:
        self.relay = Relay(service)
        self.stdin, self.stdout, self.stderr = self, Pipe(), Pipe()
        self.stderr.end()
        self._input = Pipe()
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self, lease: int) -> None:
        self._tasks.append(asyncio.create_task(self.relay.start(lease)))
        await asyncio.shield(self._tasks[0])  # so that `close` learns what there is to stop

    def run(self, argv: tuple[str, ...]) -> None:
        self._input.feed(encode(shlex.join(argv) + "\n"))
        self._tasks += [asyncio.create_task(self._send()), asyncio.create_task(self._receive())]

    async def write(self, data: bytes, /) -> None:
        self._input.feed(data)
        await self._input.room()

    async def resize(self, columns: int, rows: int, /) -> None:
        raise NotImplementedError

    async def close(self) -> None:
        """Stopping the relay ends the calls under way, so the plugin's are seldom cancelled."""
        self._end()
        try:
            async with asyncio.timeout(_STOP_SECONDS):
                await asyncio.wait(self._tasks[:1])
                await self.relay.stop()
                await asyncio.wait(self._tasks)
        except (SandlineError, TimeoutError) as error:
            logger.info("the relay in the sandbox is left to its lease (%r)", error)
        finally:
            await cancel(*self._tasks)

    async def _send(self) -> None:
        try:
            while (data := await self._input.read(self.relay.input_size)) and not self._input.ended:
                if not await self.relay.send(data):
                    self._input.end()  # the program's output will say why
        except Exception as error:
            self._end(error)

    async def _receive(self) -> None:
        try:
            while not self.stdout.ended and (data := await self.relay.receive()) != b"":
                self.stdout.feed(data or b"")
                await self.stdout.room()
            self._end()
        except Exception as error:
            self._end(error)

    def _end(self, error: Exception | None = None) -> None:
        self._input.end()
        self.stdout.end(error)
