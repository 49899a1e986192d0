"""Lends our interpreter to a new container, if the engine can see this machine's files."""

import os
import posixpath
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from sandline import ConnectFailed
from sandline.plugin import Connection, Mount, lend_interpreter
from sandline_container._engine import Engine


@asynccontextmanager
async def with_interpreter(
    engine: Engine, make: Callable[[Mount | None], AbstractAsyncContextManager[Connection]]
) -> AsyncIterator[Connection]:
    """Make a sandbox with the lent interpreter or, if the engine refuses that mount, without.

    Even a daemon behind a local socket may have other files than ours, and only trying can tell.
    """
    is_wanted = engine.options.launcher != "sh" and not _is_elsewhere(engine)
    lent = await lend_interpreter() if is_wanted else None
    async with AsyncExitStack() as stack:
        connection = None
        if lent:
            try:
                connection = await stack.enter_async_context(make(lent))
            except ConnectFailed as error:
                if posixpath.basename(lent.source) not in str(error):
                    raise
        yield connection or await stack.enter_async_context(make(None))


def _is_elsewhere(engine: Engine) -> bool:
    # Podman's server for Docker's API creates a missing source, so do not try a remote daemon.
    address = os.environ.get("DOCKER_HOST", "") if engine.brand == "docker" else ""
    return bool(engine.request.via) or address.startswith(("ssh:", "tcp:"))


def fits_beside(lent: Mount, destinations: Iterable[str]) -> bool:
    """Whether no other mount covers `lent`'s place. Its mount point would be left in that one."""
    return not any(
        f"{lent.destination}/".startswith(f"{posixpath.normpath(each)}/") for each in destinations
    )
