"""The hooks for `docker:` and `podman:` targets."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from sandline import ConnectFailed, InvalidRequest
from sandline.plugin import Connection, ConnectRequest, PruneRequest, hookimpl
from sandline_container import _snapshots
from sandline_container._container import open_container
from sandline_container._engine import Engine, name_to_attach
from sandline_container._inspection import Container
from sandline_container._lending import with_interpreter
from sandline_container._options import ContainerOptions
from sandline_container._prune import prune

options_model = ContainerOptions
accepts_via = True
keep_background_on_via = True


@hookimpl
@asynccontextmanager
async def sandline_connect(request: ConnectRequest[ContainerOptions]) -> AsyncIterator[Connection]:
    name, scheme = name_to_attach(request, "container"), request.target.scheme
    if not (name or request.options.image or request.options.build):
        raise InvalidRequest(
            f"a {scheme} target names a running container, as in {scheme}://web, or what to make "
            f"one from, as in {scheme}:?image=debian:12 or {scheme}:?build=DIR"
        )
    async with Engine.reach(request) as engine:
        if name:
            opening = engine.attach(await _find_running(engine, name, scheme), _snapshots.take)
        else:
            making = partial(open_container, await engine.identified(), request.options)
            opening = with_interpreter(engine, making)
        async with _snapshots.used(engine, request.options.image), opening as connection:
            yield connection


@hookimpl
async def sandline_prune(request: PruneRequest[ContainerOptions]) -> None:
    if request.target.host:
        raise InvalidRequest(
            f"prune takes an engine, such as {request.target.scheme}:, and no name"
        )
    async with Engine.reach(request) as engine:
        await prune(engine, request)


async def _find_running(engine: Engine, name: str, scheme: str) -> Container:
    if not (found := await engine.describe("container", Container, name, slow=False)):
        raise ConnectFailed(
            f"there is no container {name!r}; {engine.advice('ps', '-a')} lists them; to make one "
            f"from an image, write {scheme}:?image=NAME"
        )
    if (status := found[0].status) != "running":
        verb = "unpause" if status == "paused" else "start"
        raise ConnectFailed(
            f"the container {name!r} is not running (its status is {status!r}); "
            f"run {engine.advice(verb, name)}"
        )
    return found[0]
