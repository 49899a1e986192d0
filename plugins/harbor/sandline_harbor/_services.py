"""The services of a trial's Compose project."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, cast

from harbor.environments.base import ServiceOperationsUnsupportedError

import sandline
from sandline import Sandbox, SandlineError
from sandline_harbor._connection import Connection

if TYPE_CHECKING:
    from sandline_container import Services


async def of(connection: Connection) -> "Services":
    if not (connection.plan.is_made and connection.plan.target.startswith("compose:")):
        raise ServiceOperationsUnsupportedError(
            "the task has no Compose file, so it has no services"
        )
    return cast("Services", (await connection.sandbox()).services)


@asynccontextmanager
async def connect(connection: Connection, name: str) -> AsyncIterator[Sandbox]:
    """Connect to a service other than `main`.

    A service may exit by itself, or be stopped on request. As in Harbor, that does not void the
    trial, so a failure here raises a plain `RuntimeError`.
    """
    if name not in (services := await of(connection)):
        raise RuntimeError(f"the service {name!r} is not running")
    try:
        async with sandline.connect(
            services[name],
            via=connection.via,
            keep_background=True,
            prefer_resume=connection.plan.resume,
        ) as box:
            yield box
    except SandlineError as error:
        raise RuntimeError(f"cannot run a command in the service {name!r}: {error}") from error


async def keep_volumes(connection: Connection) -> None:
    with suppress(ServiceOperationsUnsupportedError):
        (await of(connection)).keep_volumes()
