"""The interface that the hand-off and the framing need from a terminal."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Protocol, TypeVar

from sandline.plugin import cancel, uninterrupted

_T = TypeVar("_T")


class Terminal(Protocol):
    """A terminal running a shell. Both methods raise `ConnectionLost` if the connection breaks."""

    async def read(self) -> bytes:
        """The next output, or b"" once the terminal has closed. Cancelling loses nothing."""

    async def write(self, data: bytes, /) -> None:
        """Type all of `data`."""


async def acquire(
    stack: AsyncExitStack,
    making: Awaitable[_T],
    release: Callable[[_T], Awaitable[object]],
    *,
    grace: float | None = None,
) -> _T:
    """Await `making` and register its result for release on `stack`, even if cancelled.

    A request that is abandoned in flight may still create a resource, which nobody would release.
    So a cancellation waits for `making` to finish, or for at most `grace` seconds if that is given.
    `making` and `release` must each have their own timeout.
    """

    async def finish(made: _T) -> None:
        await release(made)

    async def make() -> _T:
        made = await making
        stack.push_async_callback(lambda: uninterrupted(finish(made)))
        return made

    if grace is None:
        return await uninterrupted(make())
    task = asyncio.create_task(make())

    async def give_up() -> None:
        await asyncio.wait([task], timeout=grace)
        await cancel(task)

    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        await uninterrupted(give_up())
        raise
    return task.result()
