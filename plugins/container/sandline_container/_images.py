"""Pulling and building images: once for everyone who wants one, with progress and a time limit."""

import asyncio
import hashlib
import json
import logging
import re
import secrets
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from sandline import ConnectFailed, ConnectionLost, Process, Reader, StdinClosed
from sandline.plugin import cancel, together, uninterrupted
from sandline_container._context import Context
from sandline_container._engine import Engine, failure
from sandline_container._inspection import Image
from sandline_container._lease import Lease
from sandline_container._scripts import script

progress = logging.getLogger("sandline.progress")

REPOSITORY = "localhost/sandline-build"
_QUIET_SECONDS = 2
_LAST_WORDS = 1200
_FROM = re.compile(r"^\s*FROM\s+(?:--\S+\s+)*([a-z0-9][\w.:/@-]*)(?!\S)", re.M | re.I | re.ASCII)


async def pull(lease: Lease, name: str, platform: str | None = None) -> Image:
    """The image of this name, which is pulled if the engine lacks it."""
    engine = lease.engine
    flags = [f"--platform={platform}"] if platform else []

    async def fetch() -> None:
        if not await _find(engine, name):
            problem = f"the image {name!r} could not be pulled; check its name and your login"
            await run_shown(lease, [*engine.command, "pull", *flags, name], name, problem)

    if image := await _find(engine, name):
        return image
    await _once(lease, name, f"pulling {name!r}", fetch)
    return await _require(engine, name)


@dataclass(frozen=True)
class Build:
    title: str
    """What to call it in messages."""
    contexts: Sequence[Context]
    dockerfile: str
    """Its text."""
    settings: object
    """All else that bears on the image, as JSON."""
    run: Callable[[str], Awaitable[None]]
    """Builds the image under the given tag."""


async def build(lease: Lease, recipe: Build) -> tuple[str, Image]:
    """The tag and the image for this recipe, which is built if the engine lacks it."""
    engine, options = lease.engine, lease.engine.options

    async def read_contents() -> str:
        digests = [await context.digest(options.build_scope) for context in recipe.contexts]
        return _hash([digests, recipe.dockerfile, recipe.settings])

    contents = await read_contents()

    async def current_tag() -> str:
        """The images in FROM count too, since their names can move."""
        names = dict.fromkeys(_FROM.findall(recipe.dockerfile))
        bases = [await _find(engine, name, strict=False) for name in names]
        return f"{REPOSITORY}:{_hash([contents, [base and base.id for base in bases]])}"

    async def make() -> None:
        nonlocal contents
        if not options.rebuild and await _find(engine, tag):
            return
        await recipe.run(tag)
        if changed := await read_contents() != contents:
            contents = secrets.token_hex()  # the image matches neither state, so none may find it
        if (final := await current_tag()) != tag:  # the build may have pulled a base
            await engine.call("tag", tag, final, problem="the image cannot be tagged", slow=True)
        if changed:
            await engine.run([*engine.command, "rmi", tag], slow=True)

    for _ in range(3):  # one that we waited for may have been built from a changing context
        tag = await current_tag()
        if not options.rebuild and (image := await _find(engine, tag)):
            return tag, image
        await _once(lease, contents, f"building {recipe.title}", make)
        tag = await current_tag()
        if image := await _find(engine, tag):
            return tag, image
    raise ConnectFailed(f"the image for {recipe.title} was built, but the engine does not have it")


async def _find(engine: Engine, name: str, *, strict: bool = True) -> Image | None:
    try:
        return next(iter(await engine.describe("image", Image, name)), None)
    except ConnectFailed:
        if strict:
            raise
        return None  # a stage's name, such as `Builder`, need not be a valid image's


async def _require(engine: Engine, name: str) -> Image:
    if image := await _find(engine, name):
        return image
    raise ConnectFailed(f"the image {name!r} was pulled, but the engine does not have it")


async def _once(lease: Lease, key: str, doing: str, work: Callable[[], Awaitable[None]]) -> None:
    """Do `work`, unless another client of this host is at it. Then wait, and share its outcome."""
    engine, seconds = lease.engine, lease.engine.options.build_timeout
    lock = _hash([lease.host_id, lease.daemon, engine.command, key])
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


async def run_shown(
    lease: Lease,
    argv: Sequence[str],
    title: str,
    problem: str,
    data: str = "",
    env: Mapping[str, str] | None = None,
) -> None:
    """Run a pull or a build. If it takes more than a moment, log its output as it comes."""
    last_words = b""
    unshown: list[bytes] | None = []

    def show(lines: list[bytes]) -> None:
        for line in filter(bytes.strip, lines):
            progress.info("%s: %s", title, line.decode(errors="replace").strip()[:200])

    async def start_showing() -> None:
        nonlocal unshown
        await asyncio.sleep(_QUIET_SECONDS)
        show([b"making the image", *(unshown or [])])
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
        async with lease.engine.host.spawn(
            argv, env={**lease.build_mark, **(env or {})}
        ) as process:

            async def feed() -> None:
                with suppress(StdinClosed):
                    await process.stdin.write(data)
                    await process.stdin.close()

            try:
                await together(feed(), follow(process.stdout), follow(process.stderr))
            except asyncio.CancelledError:
                if lease.engine.brand == "podman" and "build" in argv:
                    await uninterrupted(_fail_build(lease, process))
                raise
            status = await process.wait_status()
    finally:
        await cancel(timer)
    if status:
        raise failure(problem, last_words, _LAST_WORDS)


async def _fail_build(lease: Lease, process: Process) -> None:
    for _ in range(20):  # it may be between two steps
        await lease.engine.run(["sh", "-c", script("fail_build"), "sh", lease.name])
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), 0.25)
            return


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
