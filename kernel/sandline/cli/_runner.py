"""Running a subcommand's coroutine so that a signal still closes its sandbox."""

import asyncio
import signal
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

_T = TypeVar("_T")


def run_async(main: Coroutine[Any, Any, _T]) -> _T:
    """Like `asyncio.run`. INT, TERM or HUP cancels `main`, then exits with 128 plus the signal.

    A second signal kills this process at once, and the sandbox's supervisor cleans up.
    """
    received: list[int] = []

    async def guarded() -> _T:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()

        def interrupt(number: int) -> None:
            received.append(number)
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)
            if task:
                task.cancel()

        if sys.platform != "win32":
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) != signal.SIG_IGN:
                    loop.add_signal_handler(number, interrupt, number)
        return await main

    try:
        return asyncio.run(guarded())
    except asyncio.CancelledError:
        if not received:
            raise
        sys.exit(128 + received[0])
