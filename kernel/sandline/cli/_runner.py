"""Running a subcommand's coroutine so that a signal still closes its sandbox."""

import signal
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

import click

from sandline._core.errors import CommandTimeout

_T = TypeVar("_T")


class _TimedOut(click.ClickException):
    exit_code = 124


def run_for_status(main: Coroutine[Any, Any, int]) -> int:
    """Like `run_async`, for a coroutine that shows a command's output and returns its status."""
    try:
        return run_async(main)
    except CommandTimeout as error:
        raise _TimedOut(f"{error} and was ended") from None
    except BrokenPipeError:
        return 128 + signal.SIGPIPE


def run_async(main: Coroutine[Any, Any, _T]) -> _T:
    """Like `asyncio.run`. INT, TERM or HUP cancels `main`, then exits with 128 plus the signal.

    A second signal kills this process at once, and the sandbox's launcher cleans up.
    """
    import asyncio  # which `sandline --version` does not need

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
