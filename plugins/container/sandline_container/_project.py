"""A sandbox that is one service of a new Compose project."""

import os
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager

from sandline import ConnectionLost, InvalidRequest, SandlineError
from sandline.plugin import Connection, together, uninterrupted
from sandline_container import _images, _startup
from sandline_container._compose_command import find_compose, reaching_engine
from sandline_container._context import Context
from sandline_container._definition import Definition, Service, as_file, limits_of
from sandline_container._engine import Engine
from sandline_container._inspection import Container, Image
from sandline_container._lease import SANDBOX_LABEL, Lease, leased
from sandline_container._options import ComposeOptions


class Services(Mapping[str, str]):
    """What `box.services` is for a Compose project: each other running service, and its target."""

    def __init__(self, lease: Lease, containers: list[Container], own: str) -> None:
        self._lease = lease
        self._containers = containers
        self._own = own
        self._targets = {
            name: lease.engine.target_of(container)
            for container in reversed(containers)  # so that the first replica wins
            if container.status == "running" and (name := _service_of(container)) != own
        }

    def __getitem__(self, name: str) -> str:
        return self._targets[name]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._targets))

    def __len__(self) -> int:
        return len(self._targets)

    def __repr__(self) -> str:
        return f"<Services {', '.join(self)}>"  # a target's engine may hold a secret

    async def stop(self, name: str) -> None:
        """Stop one service, which may be the sandbox's own, and leave the others running."""
        if not (ids := [each.id for each in self._containers if _service_of(each) == name]):
            raise InvalidRequest(f"the project has no service {name!r}")
        # The first process of our own service ignores TERM, so waiting would gain nothing.
        flags = ["-t", "0"] if name == self._own else []
        problem = f"the service {name!r} did not stop"
        try:
            await self._lease.engine.call("stop", *flags, *ids, problem=problem, slow=True)
        except SandlineError as error:
            raise ConnectionLost(str(error)) from error

    def keep_volumes(self) -> None:
        """Leave the project's volumes at closing, until `sandline prune` removes them."""
        self._lease.kinds = "not-volumes"


@asynccontextmanager
async def open_project(engine: Engine, options: ComposeOptions) -> AsyncIterator[Connection]:
    compose = await find_compose(engine, options)
    async with leased(engine) as lease:
        definition = await Definition.read(lease, compose, options)
        own = definition.choose(options.service)
        await definition.send_mounted_files()
        definition.make_private()
        definition.apply(definition.services[own], options)
        async with reaching_engine(lease) as env:
            images = await _get_images(definition, env)
            _give_first_process(definition.services[own], images[own])
            lease.kinds = "all"
            # If this were cancelled, the daemon could finish it after our clean-up.
            containers = await uninterrupted(_create(definition, env))
            containers = await _startup.start(engine, containers, _call(definition, env, "start"))
        if not (container := next((c for c in containers if _service_of(c) == own), None)):
            raise InvalidRequest(f"the service {own!r} has no replicas; choose another service")
        async with _startup.enter(
            engine, container, Services(lease, containers, own)
        ) as connection:
            yield connection


async def _get_images(definition: Definition, env: dict[str, str]) -> dict[str, Image]:
    """Build and pull what the services need, and leave each naming an image that is there."""
    images: dict[str, Image] = {}
    built: dict[str, str] = {}

    async def build(name: str, service: Service) -> None:
        recipe = _recipe(definition, env, name)
        tag, images[name] = await _images.build(definition.lease, recipe)
        built[service.get("image", tag)] = service["image"] = tag
        del service["build"]
        service.pop("pull_policy", None)

    async def pull(name: str, service: Service) -> None:
        service["image"] = built.get(service["image"], service["image"])
        images[name] = await _images.pull(
            definition.lease, service["image"], service.get("platform")
        )

    services = definition.services.items()
    await together(*(build(name, each) for name, each in services if "build" in each))
    await together(*(pull(name, each) for name, each in services if name not in images))
    return images


def _recipe(definition: Definition, env: dict[str, str], name: str) -> _images.Build:
    lease, service = definition.lease, definition.services[name]
    settings = dict(service["build"])
    paths = {"": settings["context"], **settings.get("additional_contexts", {})}
    dockerfile = (
        None if "dockerfile_inline" in settings else settings.get("dockerfile", "Dockerfile")
    )
    contexts = {
        key: Context.of(definition.local_path(path), None if key else dockerfile)
        for key, path in paths.items()
        if os.path.isabs(path)  # the others are URLs and images
    }
    text = settings.get("dockerfile_inline", "")
    if "" in contexts and (file := contexts[""].dockerfile):
        text = file.read_text("utf-8-sig", "replace")
        del settings["dockerfile"]

    def with_paths(places: Mapping[str, str]) -> Service:
        others = {**paths, **places}
        return settings | {"context": others.pop(""), "additional_contexts": others}

    async def run(tag: str) -> None:
        places = {key: await context.on_host(lease) for key, context in contexts.items()}
        build = with_paths({key: directory for key, (directory, _) in places.items()})
        if inline := build.pop("dockerfile_inline", None):  # which only BuildKit would read
            build["dockerfile"] = f"{lease.directory}/{name}.Dockerfile"
            await lease.engine.host.write_file(build["dockerfile"], inline)
        elif "" in places:
            build["dockerfile"] = places[""][1]
        if "image" in service:  # another Dockerfile may start from that name
            build["tags"] = [*build.get("tags", []), service["image"]]
        document = {"services": {name: {"build": build, "image": tag} | platform}}
        document["secrets"] = definition.document.get("secrets", {})
        argv = [*definition.command, "--file=-", "build"]
        problem = f"the build of the service {name!r} failed"
        await _images.run_shown(lease, argv, name, problem, as_file(document), env=env)

    platform = {"platform": service["platform"]} if "platform" in service else {}
    identity = [with_paths(dict.fromkeys(contexts, "")), platform]
    return _images.Build(f"the service {name!r}", list(contexts.values()), text, identity, run)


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
        service = definition.services[_service_of(container)]
        _startup.require_limits(container, limits_of(service), warnings)
    return sorted(containers, key=lambda each: int(each.compose_label("container-number") or 1))


async def _call(definition: Definition, env: dict[str, str], verb: str) -> bytes:
    engine, text = definition.lease.engine, as_file(definition.document)
    result = await engine.run(
        [*definition.command, "--file=-", verb], slow=True, input=text, env=env
    )
    engine.require(result, "docker compose", "compose", f"Compose could not {verb} the project")
    return result.stderr


def _service_of(container: Container) -> str:
    return container.compose_label("service") or ""
