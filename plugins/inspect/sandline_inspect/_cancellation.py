"""Converts anyio's cancellation, which Inspect uses, to asyncio's, which Sandline expects.

A cancelled anyio scope cancels its task again at every await, which would interrupt Sandline's
clean-up. So each Sandline call runs in a separate asyncio task, which we cancel once and wait for.
"""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

import anyio

from sandline.plugin import cancel

_T = TypeVar("_T")


async def apart(call: Coroutine[Any, Any, _T]) -> _T:
    """Await `call` outside the caller's cancel scopes."""
    task = asyncio.create_task(call)
    try:
        await asyncio.wait([task])
    finally:
        await stop(task)
    return task.result()


async def stop(task: "asyncio.Task[Any]") -> None:
    with anyio.CancelScope(shield=True):
        await cancel(task)
