"""A supervisor and its workers. The pool lasts until the connection to them breaks."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from sandline._builtin.launchers.link import LinkInfo
from sandline._builtin.launchers.settings import ShellSettings
from sandline._builtin.launchers.sh.command import Command
from sandline._builtin.launchers.sh.supervisor import Supervisor
from sandline._builtin.launchers.sh.worker import TerminalWorker, Worker
from sandline._core.errors import SandlineError
from sandline._core.requests import SpawnRequest
from sandline._core.tasks import cancel
from sandline._core.validation import encode, too_many_arguments

_OPENING_AT_ONCE = 16
_IDLE_SECONDS = 30
_KEPT_WHEN_IDLE = 2
_EXIT_SECONDS = 2


class ShellPool:
    """Keeps one spare worker, so that a command does not wait for a shell to open."""

    def __init__(self, settings: ShellSettings, numbers: Iterator[int], *, is_first: bool) -> None:
        self._settings = settings
        self._numbers = numbers
        self._queue: deque[Command] = deque()
        self._workers: dict[asyncio.Task[None], Worker] = {}
        self._terminals: dict[Worker, Command] = {}
        self._free: set[Worker] = set()
        self._sleeping: dict[Worker, asyncio.Future[None]] = {}
        self._closing = False
        self.failed_a_call = False
        self.ended = asyncio.Event()
        self.supervisor = Supervisor(settings, on_end=self._end)
        # After a reconnection, the old supervisor would kill an early worker as one of its own.
        if is_first:
            self._dispatch(spare=1)

    @property
    def error(self) -> SandlineError | None:
        return self.supervisor.error

    @property
    def heard_at(self) -> float:
        return self.supervisor.heard_at

    async def ready(self) -> LinkInfo:
        remote = await self.supervisor.remote.get()
        return LinkInfo("sh", remote.directory, remote.can_switch_user)

    async def stop_all(self) -> None:
        await self.supervisor.stop_all()

    async def spawn(self, request: SpawnRequest, directory: str) -> Command:
        """Queue a command for the next free worker."""
        room = (await self.supervisor.remote.get()).argument_limit
        words = [*request.argv, *map("=".join, request.env.items())]
        if sum(len(encode(word)) + 9 for word in words) > room:  # a NUL and a pointer each
            raise too_many_arguments()
        if self.supervisor.error:
            raise self.supervisor.error
        self.failed_a_call = False  # an earlier failure was one worker's, not the pool's

        command = Command(next(self._numbers), request, directory, self.supervisor)
        if request.terminal:
            number = next(self._numbers)
            worker = TerminalWorker(self._settings, number, self.supervisor, self._own_command)
            self._terminals[worker] = command
            self._start(worker, request.terminal)
        else:
            self._queue.append(command)
            self._dispatch(spare=1)
        return command

    async def close(self) -> None:
        self._closing = True
        try:
            await self.supervisor.close()
            if leaving := [task for task, worker in self._workers.items() if worker.has_started]:
                await asyncio.wait(leaving, timeout=_EXIT_SECONDS)
        finally:
            await self.abandon()

    async def abandon(self) -> None:
        """Drop every shell, and return once the transport has released them."""
        await self.supervisor.abandon()
        await cancel(*self._workers)

    def _dispatch(self, spare: int) -> None:
        """Wake or open as many workers as the queue needs."""
        opening = sum(not worker.has_started for worker in self._free)
        awake = len(self._free) - opening - len(self._sleeping)
        for _ in range(min(len(self._queue) - awake, len(self._sleeping))):
            self._sleeping.popitem()[1].set_result(None)
        wanted = len(self._queue) + spare - len(self._free)
        for _ in range(0 if self._closing else min(wanted, _OPENING_AT_ONCE - opening)):
            worker = Worker(
                self._settings, next(self._numbers), self.supervisor, self._next_command
            )
            self._free.add(worker)
            self._start(worker, None)

    def _start(self, worker: Worker, terminal: tuple[int, int] | None) -> None:
        task = asyncio.create_task(self._run_worker(worker, terminal))
        self._workers[task] = worker
        task.add_done_callback(self._workers.pop)

    async def _run_worker(self, worker: Worker, terminal: tuple[int, int] | None) -> None:
        error = await worker.run(terminal)
        self._free.discard(worker)
        command = worker.command or self._terminals.pop(worker, None)
        if error and not command and not worker.has_started and len(self._queue) > len(self._free):
            command = self._queue.popleft()
        if error and command:
            if worker.has_started and not (self._closing or command.status.settled):
                # Ping the supervisor first. If the whole connection is lost, we must know before
                # the caller retries.
                with suppress(SandlineError):
                    await self.supervisor.is_running(command.number)
            command.fail(error)
            self.failed_a_call |= command.status.error is error
        self._dispatch(spare=0)
        if error and worker.has_started and not self._closing:
            # Only this worker broke, or we would have been cancelled. So the supervisor can still
            # kill its command.
            with suppress(SandlineError):
                if command and command.status.error:
                    await self.supervisor.stop(command.number)
                self.supervisor.send("dismiss", worker.number)

    async def _next_command(self, worker: Worker) -> Command | None:
        self._free.add(worker)
        while True:
            while self._queue:
                if (command := self._queue.popleft()).claim():
                    self._free.discard(worker)
                    self._dispatch(spare=1)
                    return command
            wakeup = self._sleeping[worker] = asyncio.get_running_loop().create_future()
            try:
                await asyncio.wait([wakeup], timeout=_IDLE_SECONDS)
            finally:
                self._sleeping.pop(worker, None)
            if not self._queue and not wakeup.done() and len(self._free) > _KEPT_WHEN_IDLE:
                self._free.discard(worker)
                return None

    async def _own_command(self, worker: Worker) -> Command | None:
        command = self._terminals.pop(worker)
        return command if command.claim() else None

    def _end(self, error: SandlineError) -> None:
        running = [worker.command for worker in self._workers.values() if worker.command]
        for command in [*running, *self._queue, *self._terminals.values()]:
            self.failed_a_call |= not command.status.settled
            command.fail(error)
        self._queue.clear()
        if not self._closing:
            self._closing = True
            for task in self._workers:
                task.cancel()
        self.ended.set()
