"""Waits for an image pull or build, with a timeout and progress reports.

Connections that want the same image at the same time share one pull or build.
"""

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
    """An image could not be pulled or built. The message is Daytona's explanation."""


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
    """Run `make`, or share the result of a call that is already running for `key`.

    `make` uses its caller's SDK client, so it is cancelled along with that caller. One of the
    waiting callers then runs its own `make`.
    """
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
    """Log progress if the block takes long. `action` completes "waiting for Daytona to ..."."""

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
