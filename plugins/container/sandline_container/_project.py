"""A sandbox that is one service of a new Compose project."""

import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from sandline import InvalidRequest
from sandline.plugin import Connection, Mount, together, uninterrupted
from sandline_container import _images, _startup
from sandline_container._build import Build, get_built
from sandline_container._compose_command import find_compose, reaching_engine
from sandline_container._definition import Definition, Service, as_file, lend, limits_of
from sandline_container._engine import Engine
from sandline_container._inspection import Container, Image
from sandline_container._lease import SANDBOX_LABEL, leased
from sandline_container._options import ComposeOptions
from sandline_container._services import Services


@asynccontextmanager
async def open_project(
    engine: Engine, options: ComposeOptions, lent: Mount | None
) -> AsyncIterator[Connection]:
    compose = await find_compose(engine, options)
    async with leased(engine) as lease:
        definition = await Definition.read(lease, compose, options)
        own = definition.choose(options.service)
        definition.refuse_waiting_for_exit(own)
        if not options.writable_mounts:
            definition.refuse_writable_mounts()
        await definition.send_mounted_files()
        definition.make_private()
        definition.apply(definition.services[own], options)
        if lent:
            lend(definition.services[own], lent)
        images = await _get_images(definition)
        _give_first_process(definition.services[own], images[own])
        if engine.brand == "podman":
            for service in definition.services.values():
                _protect_health_check(service.get("healthcheck", {}))
        async with reaching_engine(lease) as env:
            lease.kinds = "all"
            # If this were cancelled, the daemon could still create containers after our clean-up.
            containers = await uninterrupted(_create(definition, env))
            containers = await _startup.start(engine, containers, _call(definition, env, "start"))
        if not (container := next((c for c in containers if c.service == own), None)):
            raise InvalidRequest(f"the service {own!r} has no replicas; choose another service")
        async with _startup.enter(
            engine, container, Services(lease, containers, own)
        ) as connection:
            yield connection


async def _get_images(definition: Definition) -> dict[str, Image]:
    """Build or pull each service's image, and set the service's `image` to the result."""
    lease, services = definition.lease, definition.services.items()
    images: dict[str, Image] = {}
    tags: dict[str, str] = {}
    builds = {
        name: Build.of_service(name, definition.document, definition.local_path)
        for name, service in services
        if "build" in service
    }
    _refuse_chained_builds(definition, builds)

    async def build(name: str, service: Service) -> None:
        tag, images[name] = await get_built(lease, builds[name])
        # Other services may refer to this image by the name that the file gives it.
        tags[service.get("image", tag)] = service["image"] = tag
        del service["build"]
        service.pop("pull_policy", None)

    async def pull(name: str, service: Service) -> None:
        service["image"] = tags.get(service["image"], service["image"])
        never = service.get("pull_policy") == "never"
        if never and not await _images.find(lease.engine, service["image"]):
            raise InvalidRequest(
                f"the engine lacks {service['image']!r}, and the service {name!r} has pull_policy: "
                "never; build or load that image first"
            )
        images[name] = await _images.pull(lease, service["image"], service.get("platform"))

    await together(*(build(name, each) for name, each in services if name in builds))
    await together(*(pull(name, each) for name, each in services if name not in images))
    return images


def _refuse_chained_builds(definition: Definition, builds: dict[str, Build]) -> None:
    """Refuse a service whose Dockerfile uses an image that another service builds.

    We do not tag a built image with the name in the Compose file. The second build would therefore
    find a stale image under that name, or pull one.
    """
    builders = {definition.services[n].get("image", "").removesuffix(":latest"): n for n in builds}
    for name, build in builds.items():
        for base in build.inputs().images:
            if (other := builders.get(base.removesuffix(":latest"), name)) != name:
                raise InvalidRequest(
                    f"the service {name!r} builds on {base!r}, which the service {other!r} builds; "
                    "make them stages of one Dockerfile, or build that image first and drop its "
                    "`build`"
                )


def _protect_health_check(check: dict[str, Any]) -> None:
    """Podman's API splits a check's arguments at whitespace, so encode a check that has any."""
    kind, *words = check.get("test") or ["NONE"]
    text = shlex.join(words) if kind == "CMD" else " ".join(words)
    pieces = words if kind == "CMD" else text.split(" ")
    if words and any(piece.split() != [piece] for piece in pieces):
        octal = "".join(f"\\{byte:03o}" for byte in text.encode())
        check["test"] = ["CMD-SHELL", f"eval \"$(printf '{octal}')\""]


def _give_first_process(service: Service, image: Image) -> None:
    """Run the service's own command under a first process that reaps orphans and outlives it."""
    entrypoint, command = service.get("entrypoint"), service.get("command")
    if entrypoint is None:
        entrypoint, command = image.entrypoint, image.command if command is None else command
    variables = {name: text for name, text in service.get("environment", {}).items() if text}
    program, *arguments = _startup.first_process([*entrypoint, *(command or [])], image, variables)
    service |= {"entrypoint": [program], "command": arguments, "init": False, "stdin_open": True}


async def _create(definition: Definition, env: dict[str, str]) -> list[Container]:
    engine = definition.lease.engine
    warnings = await _call(definition, env, "create")
    listing = ["ps", "--all", "--quiet", f"--filter=label={SANDBOX_LABEL}={definition.lease.name}"]
    ids = (await engine.call(*listing, problem=engine.unusable, slow=True)).split()
    containers = await engine.describe("container", Container, *ids)
    for container in containers:
        service = definition.services[container.service]
        _startup.require_limits(container, limits_of(service), warnings)
    return sorted(containers, key=lambda each: int(each.compose_label("container-number") or 1))


async def _call(definition: Definition, env: dict[str, str], verb: str) -> bytes:
    engine, text = definition.lease.engine, as_file(definition.document)
    result = await engine.run(
        [*definition.command, "--file=-", verb], slow=True, input=text, env=env
    )
    engine.require(result, "docker compose", "compose", f"Compose could not {verb} the project")
    return result.stderr
