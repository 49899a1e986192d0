"""Killing a command that runs for too long."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sandline._core.errors import CommandTimeout
from sandline._core.tasks import cancel
from sandline._core.values import CommandResult
from sandline._sandbox.process import Process


class Timer:
    """Kills a command after some seconds. Time spent waiting for it to start does not count."""

    def __init__(self, process: Process, seconds: float) -> None:
        self._seconds = seconds
        self._expired = False
        self.task = asyncio.create_task(self._watch(process))

    async def _watch(self, process: Process) -> bool:
        await process._raw.started()
        await asyncio.sleep(self._seconds)
        self._expired = True
        return await process._terminate_if_running()

    async def stop(self) -> bool:
        """Stop the timer, and return whether it killed the command.

        A command that exited in time has not timed out, even if its output arrives late.
        """
        if self._expired:
            return await self.task
        await cancel(self.task)
        return False

    def error(self, result: CommandResult) -> CommandTimeout:
        return CommandTimeout(f"the command ran past its timeout of {self._seconds:g} s", result)


@asynccontextmanager
async def time_limit(process: Process, seconds: float) -> AsyncIterator[None]:
    """Kill the process after `seconds`. The block can read its output; leaving it then raises."""
    timer = Timer(process, seconds)

    async def raise_if_timed_out() -> None:
        if await timer.stop():
            status = await process.wait()
            raise timer.error(CommandResult(returncode=status, stdout=b"", stderr=b""))

    try:
        try:
            yield
        except Exception:  # after a timeout, the block's own error is only a symptom
            await raise_if_timed_out()
            raise
        await raise_if_timed_out()
    finally:
        await cancel(timer.task)
