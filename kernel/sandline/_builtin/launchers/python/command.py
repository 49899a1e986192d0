"""A command that the Python launcher runs."""

import asyncio
from collections.abc import Awaitable, Callable

from sandline._builtin.launchers.python.call import Call
from sandline._builtin.launchers.python.channel import Channel
from sandline._builtin.launchers.python.remote import protocol
from sandline._builtin.launchers.python.remote.protocol import pack
from sandline._core.errors import SandlineError, StreamConsumed
from sandline._core.requests import SpawnRequest
from sandline._core.tasks import Outcome


class Command(Call):
    def __init__(
        self,
        channel: Channel,
        number: int,
        request: SpawnRequest,
        directory: str,
        kill: Callable[[int], Awaitable[None]],
    ) -> None:
        super().__init__(channel, number, directory, protocol.INPUT_CREDIT)
        self.status = Outcome[int]()
        self.timed_out = False
        self.oom_killed: bool | None = None
        self.ran_alone = True
        self.processes: list[bytes] = []
        """The command's own process, or once it has exited, those that it left behind."""
        self._has_input = request.has_input
        self._has_terminal = request.terminal is not None
        self._timeout: float | None = None
        self._kill = kill

    def handle(self, kind: int, payload: bytes) -> None:
        super().handle(kind, payload)
        if kind == protocol.STARTED:
            self.processes = [payload]
            if self._timeout:
                self.deadline = asyncio.get_running_loop().time() + self._timeout

    def finish(self, report: list[bytes]) -> None:
        status, timed_out, oom_killed, *self.processes = report
        if not 0 <= int(status) <= 255:
            raise ValueError("it reported an impossible exit status")
        self.timed_out, self.deadline = timed_out == b"1", None
        if oom_killed == b"0" or (oom_killed and self.ran_alone):
            self.oom_killed = oom_killed == b"1"
        self.status.set(int(status))
        self.result.set(report)
        if self._has_terminal:
            self.stderr.end()

    def fail(self, error: SandlineError) -> None:
        super().fail(error)
        self.status.fail(error)

    async def started(self) -> None:
        await self.start.get()

    async def has_exited(self) -> bool:
        return self.status.settled

    def set_timeout(self, seconds: float) -> bool:
        self._timeout = seconds
        self.deadline = asyncio.get_running_loop().time() + seconds
        # In a frame of its own, an outage could hold it back while the command runs.
        if not self._channel.endpoint.prepend(protocol.RUN, self.number, pack(float(seconds))):
            self.send(protocol.TIMEOUT, pack(float(seconds)))
        return True

    async def close_stdin(self) -> None:
        if self.status.error:
            raise self.status.error
        if self._has_input and not self.status.settled:
            self.send(protocol.STDIN)

    async def resize(self, columns: int, rows: int) -> None:
        self.send(protocol.RESIZE, pack(columns, rows))

    async def send_signal(self, name: str) -> None:
        self.send(protocol.SIGNAL, pack(name))

    async def terminate(self) -> None:
        await self._kill(self.number)

    async def aclose(self) -> None:
        self.discard(StreamConsumed("the spawn() block has ended; read inside it"))
