"""Finding Compose on the engine's host, and pointing it at that engine."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sandline import ConnectFailed
from sandline.plugin import uninterrupted
from sandline_container._engine import Engine
from sandline_container._lease import Lease
from sandline_container._options import ComposeOptions
from sandline_container._scripts import script

_SEPARATE = ("docker-compose",)


async def find_compose(engine: Engine, options: ComposeOptions) -> tuple[str, ...]:
    if options.compose:
        return options.compose
    built_in = (*engine.command, "compose")
    if engine.brand == "podman":  # `podman compose` is only a wrapper around one of these
        candidates = [("docker", "compose"), _SEPARATE]
    elif options.engine:  # docker-compose would not get its flags, and might use another daemon
        return built_in
    else:
        candidates = [built_in, _SEPARATE]
    for command in candidates:
        if (await engine.run([*command, "version"], slow=True)).returncode == 0:
            return command
    raise ConnectFailed(
        "neither `docker compose` nor `docker-compose` runs on the container's host; "
        "install one, or set the option compose"
    )


@asynccontextmanager
async def reaching_engine(lease: Lease) -> AsyncIterator[dict[str, str]]:
    """Yield the environment variables that point Compose at the engine.

    Compose uses Docker's API. For Podman, a server for that API runs until the block exits.
    """
    engine = lease.engine
    if engine.brand != "podman":
        yield {}
        return
    argv = ["sh", "-c", script("serve_api"), "sh", lease.directory, *engine.command]
    stop = ["sh", "-c", script("remove") + '\nstop_api "$0"', lease.directory]
    try:
        result = await uninterrupted(engine.run(argv, slow=True))
        engine.require(
            result, engine.command[0], "engine", "Podman cannot serve its API to Compose"
        )
        yield {"DOCKER_HOST": f"unix://{lease.directory}/api", "DOCKER_CONTEXT": ""}
    finally:
        await uninterrupted(engine.run(stop, slow=True))
