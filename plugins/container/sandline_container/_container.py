"""A sandbox that is one new container."""

import csv
import io
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sandline.plugin import Connection, Mount, uninterrupted
from sandline_container import _images, _startup
from sandline_container._build import Build, as_flags, get_built
from sandline_container._context import Context
from sandline_container._engine import Engine
from sandline_container._inspection import Container, Image
from sandline_container._lease import Lease, leased
from sandline_container._lending import fits_beside
from sandline_container._options import ContainerOptions
from sandline_container._scripts import script

_LIMIT_FLAGS = {"cpus": "cpus", "memory": "memory", "pids": "pids-limit"}


@asynccontextmanager
async def open_container(
    engine: Engine, options: ContainerOptions, lent: Mount | None
) -> AsyncIterator[Connection]:
    if lent and fits_beside(lent, (each.destination or each.source for each in options.mount)):
        options = options.model_copy(update={"mount": (*options.mount, lent)})
    context = None
    if options.build:
        context = Context.of(options.build, options.dockerfile or _default_name(options.build))
    async with leased(engine) as lease:
        if context:
            flags = as_flags("build-arg", options.build_arg)
            name, image = await get_built(lease, Build(repr(options.build), context, flags))
        else:
            name = str(options.image)
            image = await _images.pull(lease, name)
        lease.kinds = "container"
        # If this were cancelled, the daemon could still create the container after our clean-up.
        container = await uninterrupted(_create(lease, name, image, options))
        [container] = await _startup.start(engine, [container], _start(lease))
        async with _startup.enter(engine, container) as connection:
            yield connection


def _default_name(directory: str) -> str:
    paths = {n: os.path.expanduser(f"{directory}/{n}") for n in ("Dockerfile", "Containerfile")}
    return next((name for name, path in paths.items() if os.path.exists(path)), "Dockerfile")


async def _create(lease: Lease, name: str, image: Image, options: ContainerOptions) -> Container:
    engine = lease.engine
    command = list(options.command or ())
    if options.entrypoint:
        command = image.entrypoint + (command or image.command)
    program, *arguments = _startup.first_process(command, image, options.env)
    # Values may be secret, so they go in an env file and not on the command line. An env file
    # cannot hold a long value or a line break, so the engine inherits those from its environment.
    inherited = {n: v for n, v in options.env.items() if len(v) > 15_000 or re.search("[\r\n]", v)}
    env_file = "".join(f"{n}={v}\n" for n, v in options.env.items() if n not in inherited)
    limits = options.model_dump(include=set(_LIMIT_FLAGS), exclude_none=True)
    flags = [
        *(f"--name={lease.name}", "--interactive", "--stop-timeout=0", f"--entrypoint={program}"),
        *(f"--label={label}={value}" for label, value in lease.labels.items()),
        *(f"--{_LIMIT_FLAGS[limit]}={round(value, 3)}" for limit, value in limits.items()),
        *(f"--mount={_mount(lease, mount)}" for mount in options.mount),
        *(f"--env={variable}" for variable in inherited),
        *(["--env-file=/dev/stdin"] if env_file else []),
        *([] if options.network else ["--network=none"]),
        *([] if options.entrypoint else ["--no-healthcheck"]),
    ]
    argv = [*engine.command, "create", *flags, name, *arguments]
    result = await engine.run(argv, slow=True, input=env_file, env=inherited)
    engine.require(result, engine.command[0], "engine", "the container could not be made")
    [container] = await engine.describe("container", Container, lease.name)
    _startup.require_limits(container, limits, result.stderr)
    return container


async def _start(lease: Lease) -> None:
    engine = lease.engine
    argv = ["sh", "-c", script("start"), "sh", lease.directory, lease.name, *engine.command]
    result = await uninterrupted(engine.run(argv, slow=True))
    engine.require(result, engine.command[0], "engine", "the container did not start")


def _mount(lease: Lease, mount: Mount) -> str:
    source = lease.host_path(mount.source)
    fields = ["type=bind", f"source={source}", f"target={mount.destination or source}"]
    csv.writer(line := io.StringIO()).writerow(fields if mount.writable else [*fields, "readonly"])
    return line.getvalue().removesuffix("\r\n")
