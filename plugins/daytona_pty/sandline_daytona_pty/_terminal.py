"""All that the hand-off and the framing ask of a terminal."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Protocol, TypeVar

from sandline.plugin import uninterrupted

_T = TypeVar("_T")


class Terminal(Protocol):
    """A terminal with a shell on it. Either call raises `ConnectionLost` if its link broke."""

    async def read(self) -> bytes:
        """The next output, or b"" once the terminal has closed. Cancelling loses nothing."""

    async def write(self, data: bytes, /) -> None:
        """Type all of `data`."""


async def acquire(
    stack: AsyncExitStack, making: Awaitable[_T], release: Callable[[_T], Awaitable[object]]
) -> _T:
    """Make something that `stack` will release, even if the caller is cancelled meanwhile.

    Both steps must bound their own time.
    """

    async def finish(made: _T) -> None:
        await release(made)

    async def make() -> _T:
        made = await making
        stack.push_async_callback(lambda: uninterrupted(finish(made)))
        return made

    return await uninterrupted(make())
