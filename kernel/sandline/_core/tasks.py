"""Small asyncio tools that never leave a task running behind them."""

import asyncio
import logging
import sys
from collections.abc import Callable, Coroutine
from contextlib import nullcontext
from typing import Any, Generic, ParamSpec, TypeVar

logger = logging.getLogger("sandline")

_T = TypeVar("_T")
_P = ParamSpec("_P")


async def together(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Run coroutines concurrently. The first error cancels the rest and is raised unwrapped."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        await asyncio.gather(*tasks)
    except BaseException:
        await cancel(*tasks)
        raise


async def cancel(*tasks: "asyncio.Future[Any]") -> None:
    """Cancel tasks, wait until they have finished, and ignore their results and errors."""
    if pending := [task for task in tasks if task.cancel() and not task.done()]:
        await uninterrupted(asyncio.wait(pending))
    for task in tasks:
        if not task.cancelled():
            task.exception()


async def uninterrupted(cleanup: "Coroutine[Any, Any, _T] | asyncio.Task[_T]") -> _T:
    """Run `cleanup` to completion even if the caller is cancelled, then re-raise the cancellation.

    Nothing can interrupt `cleanup`, so it needs a time limit of its own.
    """
    task = asyncio.ensure_future(cleanup)
    cancellation = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation is None:
        return task.result()
    if not task.cancelled() and task.exception():
        logger.warning("clean-up after a cancellation failed: %s", task.exception())
    raise cancellation


async def cancel_once(call: Coroutine[Any, Any, _T]) -> _T:
    """Await `call`. If the caller is cancelled, cancel `call` only once, and wait for it to end.

    A cancelled anyio scope cancels its task again at every await, which would interrupt Sandline's
    clean-up. So `call` runs in a task of its own, outside the caller's scopes.
    """
    task = asyncio.create_task(call)
    try:
        await asyncio.wait([task])
    except BaseException:
        # Without the shield, anyio would keep the event loop spinning while we wait.
        anyio = sys.modules.get("anyio")
        with anyio.CancelScope(shield=True) if anyio else nullcontext():
            await cancel(task)
        raise
    return task.result()


async def in_thread(function: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
    """Like `asyncio.to_thread`, but cancelling it waits for the thread to finish."""
    return await uninterrupted(asyncio.to_thread(function, *args, **kwargs))


class Outcome(Generic[_T]):
    """A value or an error that is set once. Unlike a future, it survives a cancelled waiter."""

    def __init__(self) -> None:
        self._settled = asyncio.Event()
        self._value: _T
        self._error: BaseException | None = None

    @property
    def settled(self) -> bool:
        return self._settled.is_set()

    @property
    def error(self) -> BaseException | None:
        return self._error

    def set(self, value: _T) -> None:
        if not self.settled:
            self._value = value
            self._settled.set()

    def fail(self, error: BaseException) -> None:
        if not self.settled:
            self._error = error
            self._settled.set()

    async def get(self) -> _T:
        await self._settled.wait()
        if self._error:
            raise self._error
        return self._value
