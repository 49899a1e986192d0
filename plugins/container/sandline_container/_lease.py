"""Makes sure that a sandbox's containers, networks and volumes do not outlive the client.

Each of them carries the sandbox's name and labels, which closing uses to find and remove them. In
case the client never closes the sandbox, a background process called the reaper waits on the
engine's host. The client sends heartbeats to the host. If they stop and do not resume, the reaper
removes the same things that closing would.
"""

import asyncio
import hashlib
import logging
import math
import posixpath
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Literal

from sandline import ConnectFailed, ConnectionLost, Process, SandboxClosed, SandlineError
from sandline.plugin import Outcome, cancel, uninterrupted
from sandline_container._engine import Engine, failure
from sandline_container._scripts import script

logger = logging.getLogger("sandline")

Kinds = Literal["nothing", "container", "not-volumes", "all", "snapshot"]

NAME = "sandline-[0-9a-f]{16}"
SANDBOX_LABEL, HOST_LABEL, CREATED_LABEL = "sandline.sandbox", "sandline.host", "sandline.created"
IN_USE = "keeps-"
"""Precedes a sandbox's name on the command lines of its reaper and its heartbeat."""
REMOVE_DIRECTORY = 'rm -rf -- "${TMPDIR:-/tmp}/$0"'

_RETRY_SECONDS = 0.5
_EXPIRED = "%s was removed, since this client was silent for its whole lease (%g s)"
# If this prints the same on two hosts, they can see the same processes.
_IDENTIFY = (
    "if [ -d /proc/self ]; then cat /proc/sys/kernel/random/boot_id && readlink /proc/self/ns/pid; "
    "else PATH=$PATH:/usr/sbin sysctl -n kern.bootsessionuuid; fi && id -u"  # macOS has no /proc
)
_CLOSE = 'echo closed 1<>"$directory/alive"; rm -rf -- "$directory"'


@dataclass
class Lease:
    engine: Engine
    name: str
    host_id: str
    directory: str
    """A private directory on the host, which is removed with the sandbox."""
    working_directory: str
    home: str
    daemon: str
    """The values of the host's variables that select a daemon, such as DOCKER_HOST."""
    _: KW_ONLY
    kinds: Kinds = "nothing"
    """What closing has to remove. Set it before asking the engine to make anything."""

    @property
    def labels(self) -> dict[str, str]:
        now = str(int(time.time()))
        return {SANDBOX_LABEL: self.name, HOST_LABEL: self.host_id, CREATED_LABEL: now}

    def host_path(self, path: str) -> str:
        """Make a path on the host absolute."""
        expanded = self.home + path[1:] if f"{path}/".startswith("~/") else path
        return posixpath.normpath(posixpath.join(self.working_directory, expanded))

    async def write_file(self, name: str, text: str) -> str:
        """Make a file in `directory`, and return its path."""
        path = f"{self.directory}/{name}"
        if self.engine.request.via:
            await self.engine.host.write_file(path, text)
        else:
            await asyncio.to_thread(Path(path).write_bytes, text.encode(errors="surrogateescape"))
        return path

    async def reserve_images(self, tags: list[str]) -> None:
        """Keep `sandline prune --images` from removing these tags before a container uses them."""
        await self.engine.run(["sh", "-c", 'echo "$@" >>"$0/images"', self.directory, *tags])


async def identify_host(engine: Engine) -> str:
    result = await engine.run(["sh", "-c", _IDENTIFY], slow=True)
    # If the host cannot identify itself, use a random identity, which matches no other host.
    identity = secrets.token_bytes() if result.returncode else result.stdout
    return hashlib.sha256(identity).hexdigest()[:16]


async def remove(engine: Engine, name: str, kinds: Kinds, directory: str | None = None) -> None:
    """Remove a sandbox. If `directory` is given, also remove that and tell the reaper to exit."""
    text = script("remove") + '\ndirectory=$1; shift; remove "$@" || exit\n'
    text += _CLOSE if directory else ""
    words = [directory or "", kinds, name, *engine.command]
    result = await engine.run(["sh", "-c", text, "sh", *words], slow=True)
    if result.returncode:
        raise failure(f"the engine did not remove {name}", result.stderr)


@asynccontextmanager
async def leased(engine: Engine) -> AsyncIterator[Lease]:
    name = f"sandline-{secrets.token_hex(8)}"
    described = Outcome[list[str]]()
    heartbeat = asyncio.create_task(_keep_alive(engine, name, described))
    lease = None

    async def begin() -> None:
        nonlocal lease
        host_id = await identify_host(engine)
        lease = Lease(engine, name, host_id, *await described.get())
        pause = engine.options.keepalive
        pauses = (
            math.ceil(_outage(engine) / pause) or 1 if "link" in engine.host.capabilities else 0
        )
        words = [IN_USE + name, lease.directory, f"{pause:g}", str(pauses), name, *engine.command]
        await engine.run(["sh", "-c", script("remove", "reaper"), *words], slow=True, check=True)

    async def end(raising: bool) -> None:
        try:
            if lease:
                await remove(engine, name, lease.kinds, lease.directory)
        except SandlineError as error:
            message = f"could not confirm that {name} is gone; run `sandline prune` later: {error}"
            if not raising:
                raise ConnectionLost(message) from error
            logger.warning("%s", message)
        finally:
            await cancel(heartbeat)

    try:
        await uninterrupted(begin())
        assert lease
        yield lease
    except BaseException:
        await uninterrupted(end(raising=True))
        raise
    await uninterrupted(end(raising=False))


def _outage(engine: Engine) -> float:
    """How long a client that means to resume may be away, with the time to notice and reconnect."""
    return engine.request.resume and engine.request.resume + 6 * engine.options.keepalive


async def _keep_alive(engine: Engine, name: str, described: Outcome[list[str]]) -> None:
    """Run heartbeat.sh on the host, and restart it whenever the connection to the host breaks."""
    options = engine.options
    seconds = max(options.lease, _outage(engine))

    async def beat(process: Process) -> None:
        while True:
            await asyncio.sleep(options.keepalive)
            await process.stdin.write(b"\n")

    while True:
        words = [IN_USE + name, name, f"{seconds:g}", "" if described.settled else "new"]
        try:
            async with engine.host.spawn(["sh", "-c", script("heartbeat"), *words]) as process:
                *fields, last = (await process.stdout.readline()).split(b"\0")
                if last != b"\n":
                    problem = "cannot make a temporary directory on the engine's host"
                    described.fail(failure(problem, await process.stderr.read()))
                    return
                described.set([field.decode(errors="surrogateescape") for field in fields])
                beating = asyncio.create_task(beat(process))
                try:
                    if await process.wait() == 0:
                        logger.warning(_EXPIRED, name, seconds)
                        return
                finally:
                    await cancel(beating)
        except SandlineError as error:
            described.fail(ConnectFailed(f"the container's host cannot be reached: {error}"))
            if described.error or isinstance(error, SandboxClosed):
                return
            await asyncio.sleep(_RETRY_SECONDS)
