"""The hook that makes `compose://` a target. Compose finds the container; its engine enters it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sandline import ConnectFailed
from sandline.plugin import Connection, ConnectRequest, hookimpl
from sandline_container._engine import Container, Engine, name_in
from sandline_container._options import ComposeOptions

options_model = ComposeOptions
accepts_via = True


@hookimpl
@asynccontextmanager
async def sandline_connect(request: ConnectRequest[ComposeOptions]) -> AsyncIterator[Connection]:
    service, index = name_in(request, "service"), request.options.index
    async with Engine.reach(request, "docker") as engine:
        containers = await _containers(engine, request.options, service)
        async with engine.attach(_replica(containers, service, index)) as connection:
            yield connection


async def _compose(engine: Engine, options: ComposeOptions) -> tuple[str, ...]:
    if options.compose:
        return options.compose
    built_in = (*engine.command, "compose")
    # The separate program would not get a given engine's flags, and might reach another daemon.
    if options.engine:
        return built_in
    for command in (built_in, ("docker-compose",)):
        if (await engine.run([*command, "version"])).returncode == 0:
            return command
    raise ConnectFailed(
        "neither `docker compose` nor `docker-compose` runs on the container's host; "
        "install one, or set the option compose"
    )


async def _containers(engine: Engine, options: ComposeOptions, service: str) -> list[Container]:
    command = await _compose(engine, options)
    flags = [f"--file={path}" for path in options.file]
    flags += [f"--project-name={options.project}"] if options.project else []
    result = await engine.run([*command, *flags, "ps", "--all", "--quiet", service])
    problem = f"Compose cannot list {service!r}; check the name, and the options file and project"
    engine.require(result, command[0], "compose", problem)
    ids = result.stdout.decode(errors="replace").split()
    return await engine.inspect(*ids) if ids else []


def _replica(containers: list[Container], service: str, index: int | None) -> Container:
    running = {
        int(number): container
        for container in containers
        if container.status == "running"
        and _label(container, "oneoff") != "True"  # left by `compose run`
        and (number := _label(container, "container-number") or "1").isdecimal()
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


def _label(container: Container, name: str) -> str | None:
    return (container.labels or {}).get(f"com.docker.compose.{name}")
