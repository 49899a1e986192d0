"""Starts containers: chooses their first process, checks their limits and waits for health."""

import asyncio
import dataclasses
import logging
import posixpath
import re
import shlex
from collections.abc import AsyncIterator, Awaitable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from sandline import ConnectFailed, SandlineError
from sandline.plugin import Connection, ShellRequest, cancel
from sandline_container import _snapshots
from sandline_container._engine import Engine, failure
from sandline_container._inspection import Container, Image
from sandline_container._scripts import script

logger = logging.getLogger("sandline")

_KILLED = 128
"""A status above this means that a signal killed the process."""
_POLL_SECONDS = 0.1
_NANOSECONDS = 1e9


def first_process(command: Sequence[str], image: Image, env: Mapping[str, str]) -> list[str]:
    """Return the argv of a container's first process, which starts `command` if there is one."""
    if command and posixpath.basename(command[0]) in ("init", "systemd"):
        return list(command)  # these reap orphans themselves, and only run as PID 1
    variables = dict(pair.partition("=")[::2] for pair in image.env) | dict(env)
    # sh drops variables with names such as `discovery.type`.
    odd = [f"{name}={text}" for name, text in variables.items() if not name.isidentifier()]
    wrapper = ["env", *odd] if command and odd else []
    # The shell outlives the command. If the command were in the shell's arguments, `pgrep -f` would
    # still find it after it exited, so the script goes in a variable. The script's first word tells
    # the launcher that this shell is one of Sandline's own processes, and not a user's service.
    text = f"init=; set -- {shlex.join([*wrapper, *command])}\n{script('init')}"
    return ["env", f"SANDLINE_0={text}", "sh", "-c", 'eval "$SANDLINE_0"', "init"]


def require_limits(container: Container, wanted: Iterable[str], warnings: bytes) -> None:
    was_dropped = re.search(rb"(?i)limit.*(discarded|ignored)", warnings)
    for name in wanted:
        if was_dropped or not container.has_limit(name):
            problem = (
                f"the engine cannot enforce a limit on {name}; give it the cgroup controller for "
                "that, or leave the limit out"
            )
            raise failure(problem, warnings)


async def start(
    engine: Engine, containers: list[Container], starting: Awaitable[object]
) -> list[Container]:
    """Await `starting`, and then the containers' health checks."""
    ids = [container.id for container in containers]
    checked = [c for c in containers if c.health_check and engine.brand == "podman"]
    checks = [asyncio.create_task(_run_health_checks(engine, each)) for each in checked]
    seconds = engine.options.start_timeout
    try:
        async with asyncio.timeout(seconds) as deadline:
            async with explained(engine, ids):
                await starting
            while True:
                containers = await _inspect_sound(engine, ids)
                if not any(map(_is_starting, containers)):
                    return containers
                await asyncio.sleep(_POLL_SECONDS)
    except TimeoutError:
        if not deadline.expired():
            raise
        containers = await engine.describe("container", Container, *ids)
        late = next(filter(_is_starting, containers), None)
        problem = f"was not ready within {seconds:g} s; raise start_timeout"
        raise (
            await _failure(engine, late, problem) if late else ConnectFailed(f"it {problem}")
        ) from None
    finally:
        await cancel(*checks)


@asynccontextmanager
async def explained(engine: Engine, ids: list[str]) -> AsyncIterator[None]:
    """If the block fails because a container did, raise an error with its last output instead."""
    try:
        yield
    except ConnectFailed:
        await _inspect_sound(engine, ids)
        raise


@asynccontextmanager
async def enter(
    engine: Engine, container: Container, services: Mapping[str, str] | None = None
) -> AsyncIterator[Connection]:
    if container.status != "running":
        problem = "has ended, so no command can run in it; give it a command that keeps running"
        raise await _failure(engine, container, problem)
    if (path := engine.request.target.path) and not path.startswith("/~"):
        flags = engine.exec_flags(ShellRequest(argv=()))
        problem = f"cannot make the working directory {path!r}"
        async with explained(engine, [container.id]):
            await engine.call("exec", *flags, container.id, "mkdir", "-p", path, problem=problem)
    # Removing the container kills every process in it. So the launcher does not have to kill them
    # on closing, and it does not matter if closing the launcher fails.
    request = dataclasses.replace(engine.request, keep_background=True)
    attaching = dataclasses.replace(engine, request=request).attach(
        container, _snapshots.take, capabilities={"disposable"}, services=services
    )
    async with AsyncExitStack() as stack:
        async with explained(engine, [container.id]):
            connection = await stack.enter_async_context(attaching)
        try:
            yield connection
        except SandlineError:
            await _warn_if_failed(engine, container)
            raise
        await _warn_if_failed(engine, container)
        with suppress(SandlineError):
            await stack.aclose()


async def _warn_if_failed(engine: Engine, container: Container) -> None:
    """If the container's command failed and took the sandbox with it, log its last output."""
    with suppress(SandlineError):
        for now in await engine.describe("container", Container, container.id, slow=False):
            if now.status != "running" and 0 < now.exit_code <= _KILLED:
                logger.warning("%s", await _failure(engine, now, f"exited with {now.exit_code}"))


def _is_starting(container: Container) -> bool:
    is_unchecked = container.status == "running" and container.health.get("Status") == "starting"
    return is_unchecked or container.status == "restarting"


async def _inspect_sound(engine: Engine, ids: list[str]) -> list[Container]:
    """Inspect containers, and raise if any has failed."""
    containers = await engine.describe("container", Container, *ids)
    if len(containers) < len(ids):
        raise ConnectFailed("something removed a container while it was starting; connect again")
    for container in containers:
        if container.status in ("exited", "stopped", "dead") and container.exit_code:
            raise await _failure(engine, container, f"exited with {container.exit_code}")
        if container.status == "running" and container.health.get("Status") == "unhealthy":
            raise await _failure(engine, container, "is unhealthy")
    return containers


async def _failure(engine: Engine, container: Container, problem: str) -> ConnectFailed:
    subject = f"the service {container.service!r}" if container.service else "the container"
    if checks := container.health.get("Log"):
        problem += f"; its health check said {checks[-1].get('Output', '').strip()[-300:]!r}"
    logs = await engine.run([*engine.command, "logs", "--tail=20", container.id], slow=True)
    return failure(f"{subject} {problem}", logs.stdout + logs.stderr)


async def _run_health_checks(engine: Engine, container: Container) -> None:
    """Run a Podman container's health check until the container is healthy or unhealthy.

    Podman relies on systemd timers to run health checks, and the host may not have systemd. If a
    timer has run the check during an interval, we do not run it again.
    """
    check, log = container.health_check, None
    interval = (check.get("Interval") or 30 * _NANOSECONDS) / _NANOSECONDS
    loop = asyncio.get_running_loop()
    lenient_until = loop.time() + (check.get("StartPeriod") or 0) / _NANOSECONDS
    while True:
        # Failures do not count during the start period, so checks can be more frequent.
        await asyncio.sleep(min(interval, 1) if loop.time() + 2 < lenient_until else interval)
        for now in await engine.describe("container", Container, container.id):
            if now.health.get("Status") in ("healthy", "unhealthy"):
                return
            if now.status == "running" and (now.health.get("Log") or None) == log:
                await engine.run([*engine.command, "healthcheck", "run", now.id], slow=True)
        for now in await engine.describe("container", Container, container.id):
            log = now.health.get("Log") or None
