"""Snapshots of the sandboxes that we create, in either API version."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from urllib.parse import quote, urlencode

import daytona

from sandline import ConnectionLost
from sandline.plugin import ConnectRequest, LauncherOptions, SnapshotRequest, uninterrupted
from sandline_daytona_pty._options import DaytonaOptions
from sandline_daytona_pty._service import REQUEST_SECONDS, Saver, connecting, describe, logger
from sandline_daytona_pty._terminal import acquire

_CONFLICT_PAUSES = (0.2, 1, 3)
_COPIED = {*LauncherOptions.model_fields, "network", "expiry", "create_timeout"}


@asynccontextmanager
async def take(
    saver: Saver, origin: ConnectRequest[DaytonaOptions], request: SnapshotRequest
) -> AsyncIterator[str]:
    options, path = origin.options, origin.target.path
    stack = AsyncExitStack()
    try:
        with connecting("save a snapshot"):
            starting = saver.start(request.keep)
            name = await acquire(stack, starting, lambda name: _delete(saver, name))
            async with asyncio.timeout(options.create_timeout):
                query = await saver.finish(name)
        if request.keep:
            stack.pop_all()
        # Neither api_key nor env is among these, since they are secret.
        query |= options.model_dump(include=options.model_fields_set & _COPIED)
        yield f"daytona:{quote(path or '')}?{urlencode(query, quote_via=quote)}"
    except BaseException:
        try:
            await uninterrupted(stack.aclose())
        except ConnectionLost as error:  # must not replace the caller's own exception
            logger.warning("%s", error)
        raise
    await uninterrupted(stack.aclose())


async def _delete(saver: Saver, name: str) -> None:
    # Daytona also refuses for a moment after the last copy was deleted.
    for pause in (0, *_CONFLICT_PAUSES):
        await asyncio.sleep(pause)
        try:
            async with asyncio.timeout(2 * REQUEST_SECONDS):
                await saver.delete(name)
            return
        except daytona.DaytonaNotFoundError:
            return
        except daytona.DaytonaConflictError:
            continue
        except (daytona.DaytonaError, TimeoutError) as error:
            raise ConnectionLost(
                f"could not delete the Daytona snapshot {name!r}; delete it yourself "
                f"({describe(error)})"
            ) from error
    logger.warning("Daytona keeps the snapshot %s while it is in use; delete it later", name)
