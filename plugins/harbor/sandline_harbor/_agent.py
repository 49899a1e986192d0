"""Tracks the agent's processes, so that a timeout kills them and spares the task's own."""

import asyncio
from contextlib import AsyncExitStack

from sandline import Process, SandlineError
from sandline.plugin import together
from sandline_harbor._connection import Connection


class AgentProcesses:
    """The commands that an agent has run.

    Each command's `spawn` block stays open after the command exits, so that its background
    processes can still be killed if the agent times out.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._processes: list[Process] = []
        self._blocks = AsyncExitStack()
        self.ending: asyncio.Task[None] | None = None

    def require_time_left(self) -> None:
        if self.ending:
            raise RuntimeError("the agent's time is up, so it cannot run any more commands")

    def add(self, process: Process) -> None:
        self.require_time_left()
        self._processes.append(process)

    def keep(self, block: AsyncExitStack) -> None:
        self._blocks.push_async_callback(block.pop_all().aclose)

    def end(self) -> None:
        self.ending = self.ending or asyncio.create_task(self._end())

    async def release(self) -> None:
        if self.ending:
            await asyncio.wait([self.ending])
        await self._blocks.aclose()

    async def _end(self) -> None:
        try:
            await together(*(process.terminate() for process in self._processes))
        except SandlineError as error:
            self._connection.fail(error)
