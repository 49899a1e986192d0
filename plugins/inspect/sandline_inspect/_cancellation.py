"""Between anyio's cancellation and asyncio's.

A cancelled anyio scope cancels its task again at every await, which would cut clean-up short.
So Sandline runs in tasks of its own, which are cancelled once and then waited for.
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
