"""Killing a command that runs for too long."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sandline._core.errors import CommandTimeout, SandlineError
from sandline._core.tasks import cancel
from sandline._core.values import CommandResult
from sandline._sandbox.process import Process


class Timer:
    """Kills a command after some seconds, for a transport whose sandbox cannot keep the time.

    Time spent waiting for the command to start does not count.
    """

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


def timed_out(process: Process) -> bool:
    """Whether the sandbox has reported that it killed the command for its timeout."""
    return getattr(process._raw, "timed_out", False)


def timeout_error(seconds: float, result: CommandResult) -> CommandTimeout:
    return CommandTimeout(f"the command ran past its timeout of {seconds:g} s", result)


@asynccontextmanager
async def time_limit(process: Process, seconds: float) -> AsyncIterator[None]:
    """Kill the process after `seconds`. The block can read its output; leaving it then raises."""
    timer = None if process._sandbox_keeps_time else Timer(process, seconds)

    async def raise_if_timed_out() -> None:
        if timer and await timer.stop():
            await process.wait()
        else:
            await process._close()  # the sandbox's report may still be on its way
            if not timed_out(process):
                return
        status = await process.wait_status()
        raise timeout_error(seconds, CommandResult(returncode=status, stdout=b"", stderr=b""))

    try:
        try:
            yield
        except Exception:  # after a timeout, the block's own error is only a symptom
            try:
                await raise_if_timed_out()
            except CommandTimeout:
                raise
            except SandlineError:
                pass  # must not replace the block's own error
            raise
        await raise_if_timed_out()
    finally:
        if timer:
            await cancel(timer.task)
