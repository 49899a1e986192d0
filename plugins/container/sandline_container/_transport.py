"""The hook that makes `docker://` and `podman://` targets."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sandline import ConnectFailed
from sandline.plugin import Connection, ConnectRequest, hookimpl
from sandline_container._engine import Engine, name_in
from sandline_container._options import ContainerOptions

options_model = ContainerOptions
accepts_via = True


@hookimpl
@asynccontextmanager
async def sandline_connect(request: ConnectRequest[ContainerOptions]) -> AsyncIterator[Connection]:
    name = name_in(request, "container")
    async with Engine.reach(request, request.target.scheme) as engine:
        container = (await engine.inspect(name))[0]
        if container.status != "running":
            verb = "unpause" if container.status == "paused" else "start"
            raise ConnectFailed(
                f"the container {name!r} is not running (its status is {container.status!r}); "
                f"run {engine.advice(verb, name)}"
            )
        async with engine.attach(container) as connection:
            yield connection
