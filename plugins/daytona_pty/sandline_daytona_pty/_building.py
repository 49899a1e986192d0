"""Waiting for a pull or a build: once for all who want it, with a deadline and with progress."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable
from contextlib import asynccontextmanager
from typing import Any, TypeVar, cast

from sandline import ConnectFailed
from sandline.plugin import cancel
from sandline_daytona_pty._options import DaytonaOptions
from sandline_daytona_pty._service import describe

_T = TypeVar("_T")

_QUIET_SECONDS = 2
_REPORT_SECONDS = 15
_progress = logging.getLogger("sandline.progress")
_running: dict[Hashable, asyncio.Task[Any]] = {}


class BuildFailed(Exception):
    """The service's own words on why an image could not be pulled or built."""


async def prepare(
    options: DaytonaOptions, content: Hashable, make: Callable[[], Coroutine[Any, Any, _T]]
) -> _T:
    """Pull or build with `make`, unless another connection is doing so for the same `content`."""
    action = f"build {options.build!r}" if options.build else f"pull {options.image!r}"

    async def make_and_report() -> _T:
        async with reporting(action):
            return await make()

    try:
        async with asyncio.timeout(options.build_timeout):
            return await _once((content, options.api_key, options.rebuild), make_and_report)
    except BuildFailed as error:
        raise ConnectFailed(f"Daytona could not {action}: {describe(error)}") from error
    except TimeoutError as error:
        raise ConnectFailed(
            f"Daytona did not {action} within {options.build_timeout:g} s; raise build_timeout"
        ) from error


async def _once(key: Hashable, make: Callable[[], Coroutine[Any, Any, _T]]) -> _T:
    """The work uses its caller's client, so it ends with that caller, and a waiter takes over."""
    key = (asyncio.get_running_loop(), key)
    while task := _running.get(key):
        await asyncio.wait([task])
        if not task.cancelled():
            return cast(_T, task.result())
    own = asyncio.create_task(make())
    _running[key] = own
    try:
        return await own
    finally:
        del _running[key]


@asynccontextmanager
async def reporting(action: str) -> AsyncIterator[None]:
    """Say what is being waited for, if it takes long. `action` reads as in "to ..."."""

    async def report() -> None:
        start = time.monotonic()
        await asyncio.sleep(_QUIET_SECONDS)
        while True:
            _progress.info("waiting for Daytona to %s (%.0f s)", action, time.monotonic() - start)
            await asyncio.sleep(_REPORT_SECONDS)

    reporter = asyncio.create_task(report())
    try:
        yield
    finally:
        await cancel(reporter)
