"""The far sides that the soak runs against."""

import asyncio
import os
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import sandline
from tests.soak.unreliable_link import UnreliableLink
from tests.support import containers, daytona, sshd
from tests.support.programs import need_root

PROCESS_LIMIT = 100
_OPTIONS = {"lease": 30, "connect_timeout": 90}
_RESUMING = {"lease": 30, "connect_timeout": 8, "keepalive": 0.5, "resume": 300}


@dataclass
class Lane:
    name: str
    home: Path
    """Its HOME, by which its processes are known."""
    small_disk: tuple[Path, Path]
    """A 1 MiB disk: as the far side names it, and as we do."""
    open: Callable
    """Gives an async context manager for a sandbox and its proxy, or None if it has no link.

    It takes the link's speed in bytes a second, by default without limit. If it is also given a
    function, it turns `resume` on, and calls that with the proxy as soon as faults may begin.
    """
    can_resume: bool = False
    is_contained: bool = False
    """Whether it has a PID namespace and limits of its own, so that a command may do its worst."""


@contextmanager
def all_lanes():
    need_root()
    with ExitStack() as stack:
        debian, busybox, bash = (
            stack.enter_context(sshd.openssh(tools=tools)) for tools in (None, "busybox", "bash")
        )
        disk = (debian.from_outside(debian.directory / "volumes/mount"),) * 2
        turns = defaultdict(asyncio.Lock)

        @asynccontextmanager
        async def connect(target, environment, options=_OPTIONS):
            async with AsyncExitStack() as scope:
                # The environment is the whole process's.
                async with turns[asyncio.get_running_loop()]:
                    with environment:
                        box = await scope.enter_async_context(
                            sandline.connect(target, options=options)
                        )
                yield box

        def ssh(name, server, user, launcher="auto"):
            @asynccontextmanager
            async def open(rate=None, begin_faults=None):
                with UnreliableLink(server.port, rate=rate) as proxy:
                    target = f"{server.target(user, port=proxy.port)}&launcher={launcher}"
                    options = _RESUMING if begin_faults else _OPTIONS
                    if begin_faults:
                        begin_faults(proxy)
                    async with sandline.connect(target, options=options) as box:
                        yield box, proxy

            small = server.directory / "small"
            return Lane(
                name,
                server.home(user),
                (small, server.from_outside(small)),
                open,
                can_resume=server is debian,
            )

        def stand_in(name, api, shell, tools=None):
            service = stack.enter_context(daytona.stand_in(shell, tools=tools))

            @asynccontextmanager
            async def open(rate=None, begin_faults=None):
                with UnreliableLink(service.port, rate=rate) as proxy:
                    endpoint = daytona.endpoint(proxy.port)
                    options = _RESUMING if begin_faults else _OPTIONS
                    async with connect(service.target(api), endpoint, options) as box:
                        if begin_faults:  # only now, as Daytona's own requests are not retried
                            begin_faults(proxy)
                            proxy.cut()
                        yield box, proxy

            return Lane(name, service.home, disk, open, can_resume=not tools)

        def pty():
            home = stack.enter_context(tempfile.TemporaryDirectory(prefix="sandline-soak-"))

            @asynccontextmanager
            async def open(rate=None):
                async with connect("pty:", mock.patch.dict(os.environ, HOME=home)) as box:
                    yield box, None

            return Lane("pty", Path(home), disk, open)

        def container():
            engine = stack.enter_context(containers.docker())
            home, small = engine.directory / "home", engine.directory / "small"
            home.mkdir()
            small.mkdir()
            mount = engine.inside("mount", "-t", "tmpfs", "-o", "size=1m", "none", small)
            subprocess.run(mount, check=True)
            target = engine.new(
                f"image={containers.IMAGE}&launcher=python&pids={PROCESS_LIMIT}&memory=96M"
                f"&env=HOME={home}&mount={home}:rw&mount={small}:rw"
            )

            @asynccontextmanager
            async def open(rate=None):
                async with connect(target, nullcontext()) as box:
                    yield box, None

            outside = Path(f"/proc/{engine.namespaces}/root{small}")
            return Lane("container", home, (small, outside), open, is_contained=True)

        yield [
            ssh("ssh-dash", debian, "dash"),
            stand_in("daytona-v2", "v2", "bash"),
            ssh("ssh-root", debian, "root-bash"),
            pty(),
            ssh("ssh-bash", bash, "bash", launcher="sh"),
            stand_in("daytona-v0", "v0", "zsh"),
            ssh("ssh-busybox", busybox, "dash"),
            stand_in("daytona-busybox", "v0", "sh", "busybox"),
            ssh("ssh-busybox-root", busybox, "root-dash"),
            container(),
        ]
