"""Runs a pull or a build once for all clients that want it, with progress and a time limit."""

import asyncio
import hashlib
import json
import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from sandline import ConnectFailed, ConnectionLost, Process, Reader
from sandline.plugin import cancel, together, uninterrupted
from sandline_container._engine import Engine, failure
from sandline_container._inspection import Image
from sandline_container._lease import Lease
from sandline_container._scripts import script

progress = logging.getLogger("sandline.progress")

_QUIET_SECONDS = 2
_LAST_WORDS = 1200


async def pull(lease: Lease, name: str, platform: str | None = None) -> Image:
    """Return the image with this name, pulling it if the engine does not have it."""
    engine = lease.engine
    flags = [f"--platform={platform}"] if platform else []

    async def fetch() -> None:
        if not await find(engine, name):
            await run_shown(lease, [*engine.command, "pull", *flags, name], f"pulling {name!r}")

    if not (image := await find(engine, name)):
        await once(lease, name, f"pulling {name!r}", fetch)
        if not (image := await find(engine, name)):
            raise ConnectFailed(f"{name!r} was pulled, but the engine does not have it")
    return image


async def find(engine: Engine, name: str, *, strict: bool = True) -> Image | None:
    try:
        return next(iter(await engine.describe("image", Image, name)), None)
    except ConnectFailed:
        if strict:
            raise
        return None  # the build will say what is wrong with the name


async def once(lease: Lease, key: str, doing: str, work: Callable[[], Awaitable[None]]) -> None:
    """Run `work` under a lock on the host, which `key` identifies.

    If another client holds the lock, wait for that client instead of running `work`. If its work
    failed, raise the same error.
    """
    engine, seconds = lease.engine, lease.engine.options.build_timeout
    lock = digest_of([lease.host_id, lease.daemon, engine.command, key])
    try:
        async with (
            asyncio.timeout(seconds) as deadline,
            engine.host.spawn(["sh", "-c", script("lock"), "sh", lock]) as turn,
        ):
            if not (line := await turn.stdout.readline()):
                raise failure("cannot make a lock on the engine's host", await turn.stderr.read())
            if line.strip():
                error = json.loads(line)
            else:
                try:
                    await work()
                    error = None
                except ConnectFailed as failed:
                    error = str(failed)
                await turn.stdin.write(json.dumps(error) + "\n")
                await turn.wait()
    except TimeoutError:
        if not deadline.expired():
            raise
        raise ConnectFailed(f"{doing} took over {seconds:g} s; raise build_timeout") from None
    except ConnectionLost as lost:
        raise ConnectFailed(f"the container's host cannot be reached: {lost}") from lost
    if error:
        raise ConnectFailed(error)


async def run_shown(lease: Lease, argv: Sequence[str], doing: str) -> None:
    """Run a pull or a build. If it takes more than a moment, log its output as it comes."""
    last_words = b""
    unshown: list[bytes] | None = []

    def show(lines: list[bytes]) -> None:
        for line in filter(bytes.strip, lines):
            progress.info("%s: %s", doing, line.decode(errors="replace").strip()[:200])

    async def start_showing() -> None:
        nonlocal unshown
        await asyncio.sleep(_QUIET_SECONDS)
        show([b"under way", *(unshown or [])])
        unshown = None

    async def follow(stream: Reader) -> None:
        nonlocal last_words
        unfinished = b""
        async for chunk in stream:
            last_words = (last_words + chunk)[-_LAST_WORDS:]
            *lines, unfinished = re.split(rb"[\r\n]", unfinished[:1000] + chunk)
            if unshown is None:
                show(lines)
            else:
                unshown[:] = [*unshown, *lines][-10:]

    timer = asyncio.create_task(start_showing())
    try:
        async with lease.engine.host.spawn(argv, env={"SANDLINE_BUILD": lease.name}) as process:
            await process.stdin.close()
            try:
                await together(follow(process.stdout), follow(process.stderr))
            except asyncio.CancelledError:
                if lease.engine.brand == "podman" and "build" in argv:
                    await uninterrupted(_fail_build(lease, process))
                raise
            status = await process.wait_status()
    finally:
        await cancel(timer)
    if status:
        raise failure(f"{doing} failed", last_words, _LAST_WORDS)


async def _fail_build(lease: Lease, process: Process) -> None:
    for _ in range(20):  # retry, since the build may be between two steps
        await lease.engine.run(["sh", "-c", script("fail_build"), "sh", lease.name])
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), 0.25)
            return


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
