"""The hook for `compose:` targets, and finding a service in a project that is already running."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from sandline import ConnectFailed, InvalidRequest
from sandline.plugin import Connection, ConnectRequest, hookimpl
from sandline_container import _snapshots
from sandline_container._compose_command import find_compose
from sandline_container._engine import Engine, name_to_attach
from sandline_container._inspection import Container
from sandline_container._lending import with_interpreter
from sandline_container._options import ComposeOptions
from sandline_container._project import open_project

options_model = ComposeOptions
accepts_via = True
keep_background_on_via = True


@hookimpl
@asynccontextmanager
async def sandline_connect(request: ConnectRequest[ComposeOptions]) -> AsyncIterator[Connection]:
    service, options = name_to_attach(request, "service"), request.options
    if not service and (not options.file or options.project or options.index):
        raise InvalidRequest(
            "a compose target names a running service, as in compose://web, which may take project "
            "and index; or a file to start a private project from, as in compose:?file=compose.yaml"
        )
    async with Engine.reach(request) as engine:
        if service:
            containers = await _containers(engine, options, service)
            opening = engine.attach(_replica(containers, service, options.index), _snapshots.take)
        else:
            making = partial(open_project, await engine.identified(), options)
            opening = with_interpreter(engine, making)
        async with opening as connection:
            yield connection


async def _containers(engine: Engine, options: ComposeOptions, service: str) -> list[Container]:
    command = await find_compose(engine, options)
    flags = [f"--file={path}" for path in options.file]
    flags += [f"--project-name={options.project}"] if options.project else []
    result = await engine.run([*command, *flags, "ps", "--all", "--quiet", service])
    problem = f"Compose cannot list {service!r}; check the name, and the options file and project"
    engine.require(result, command[0], "compose", problem)
    ids = result.stdout.decode(errors="replace").split()
    return await engine.describe("container", Container, *ids, slow=False)


def _replica(containers: list[Container], service: str, index: int | None) -> Container:
    running = {
        int(number): container
        for container in containers
        if container.status == "running"
        and container.compose_label("oneoff") != "True"  # left by `compose run`
        and (number := container.compose_label("container-number") or "1").isdecimal()
    }
    if not running:
        raise ConnectFailed(
            f"the service {service!r} is not running; run `docker compose up -d {service}`, "
            "or check the option project"
        )
    if index and index not in running:
        numbers = ", ".join(map(str, sorted(running)))
        raise ConnectFailed(f"replica {index} of {service!r} is not running; choose from {numbers}")
    return running[index or min(running)]
