"""`-L` and `-R`."""

import functools
import re
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import click

from sandline._sandbox.sandbox import Sandbox
from sandline.cli._options import OpenSandbox

_Ports = list[tuple[int, int]]
_FORWARD = re.compile(r"(?:(\d{1,5}):(?:localhost:|127\.0\.0\.1:)?)?(\d{1,5})", re.ASCII)


def port_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `-L` and `-R`, and make `open_sandbox` apply them. It goes below `sandbox_options`."""

    @click.option(
        "-L",
        "local",
        metavar="[HERE:]PORT",
        multiple=True,
        callback=_parse,
        help="Reach the sandbox's PORT from this machine, at the same port or at HERE.",
    )
    @click.option(
        "-R",
        "remote",
        metavar="[THERE:]PORT",
        multiple=True,
        callback=_parse,
        help="Reach this machine's PORT from the sandbox, at the same port or at THERE.",
    )
    @functools.wraps(command)
    def with_ports(open_sandbox: OpenSandbox, local: _Ports, remote: _Ports, **rest: Any) -> Any:
        @asynccontextmanager
        async def open_with_ports() -> AsyncIterator[Sandbox]:
            async with open_sandbox() as box, AsyncExitStack() as stack:
                for listen, port in local:
                    await stack.enter_async_context(box.forward_local(port, local_port=listen))
                for listen, port in remote:
                    await stack.enter_async_context(box.forward_remote(port, remote_port=listen))
                yield box

        if (local or remote) and rest.get("detach"):
            raise click.UsageError("-L and -R last only as long as this command; drop --detach.")
        return command(open_sandbox=open_with_ports, **rest)

    return with_ports


def _parse(context: object, parameter: object, texts: tuple[str, ...]) -> _Ports:
    pairs = []
    for text in texts:
        match = _FORWARD.fullmatch(text)
        pair = (int(match[1] or match[2]), int(match[2])) if match else (0, 0)
        if not all(0 < port < 65536 for port in pair):
            raise click.BadParameter("write 8000 or 8080:8000; both ends are on loopback.")
        pairs.append(pair)
    return pairs
