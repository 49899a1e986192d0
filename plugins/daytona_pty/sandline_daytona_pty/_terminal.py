"""All that the hand-off and the framing ask of a terminal."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Protocol, TypeVar

from sandline.plugin import cancel, uninterrupted

_T = TypeVar("_T")


class Terminal(Protocol):
    """A terminal with a shell on it. Either call raises `ConnectionLost` if its link broke."""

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
    """Make something that `stack` will release, even if the caller is cancelled meanwhile.

    Both steps must bound their own time. With `grace`, making is given up that many seconds after
    a cancellation. Giving up at once would leave behind what a request in flight makes.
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
