"""Fetching a process's exit status once, and sharing it with every waiter."""

import asyncio

from sandline._core.hooks import Hooks
from sandline._core.hookspecs import sandline_wait_status
from sandline._core.requests import RawProcess, StatusRequest
from sandline._core.tasks import Outcome, cancel


class ExitStatus(Outcome[int]):
    def __init__(self, process: RawProcess, hooks: Hooks) -> None:
        super().__init__()
        self.code: int | None = None
        self._watcher = asyncio.create_task(self._watch(process, hooks))

    @property
    def running(self) -> bool:
        """True until the transport has returned a status or raised."""
        return not self._watcher.done()

    async def _watch(self, process: RawProcess, hooks: Hooks) -> None:
        try:
            self.code = await hooks.call(sandline_wait_status, StatusRequest(process=process))
        except Exception as error:
            self.fail(error)
        else:
            self.set(self.code)

    async def stop(self) -> None:
        await cancel(self._watcher)
