"""Keeps a resize that comes just after `docker exec --tty` has started.

Docker's client sends the terminal's size once, and only afterwards listens for SIGWINCH. The
command is already running by then, and nothing shows when the client begins to listen. So we repeat
the signal after an early resize. A command does not notice a resize to the size that it has.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from sandline import Process, SandlineError
from sandline.plugin import Shell, cancel

_EARLY_SECONDS = 30
_FIRST_PAUSE_SECONDS = 0.05


@asynccontextmanager
async def keeping_early_resizes(client: Process) -> AsyncIterator[Shell]:
    terminal = _Terminal(client)
    repeating = asyncio.create_task(terminal.repeat_signal())
    try:
        yield terminal
    finally:
        await cancel(repeating)


class _Terminal:
    def __init__(self, client: Process) -> None:
        self.stdin, self.stdout, self.stderr = client.stdin, client.stdout, client.stderr
        self._client = client
        self._resized = asyncio.Event()

    async def resize(self, columns: int, rows: int, /) -> None:
        await self._client.resize(columns, rows)
        self._resized.set()

    async def repeat_signal(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        with suppress(TimeoutError, SandlineError):  # the command's own calls report a lost host
            async with asyncio.timeout(_EARLY_SECONDS):
                await self._resized.wait()
                while True:
                    await asyncio.sleep(pause)
                    await self._client.send_signal("WINCH")
                    pause = min(2 * pause, 1)
