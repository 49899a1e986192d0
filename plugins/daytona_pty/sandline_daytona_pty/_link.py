"""Lets `sandline certify` break the link to Daytona.

The SDKs learn a sandbox's address from the service, so changing the API's URL would not reroute its
terminals. But httpx, aiohttp and websockets all honour the proxy variables.
"""

import dataclasses
import os
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any
from unittest import mock

from sandline.plugin import Target
from sandline_contract import FaultProxy, Subject  # only certify imports this module
from sandline_daytona_pty import _daytona
from sandline_daytona_pty._service import HAS_V2
from sandline_daytona_pty._shell import shell_on
from sandline_daytona_pty._terminal import Terminal
from sandline_daytona_pty._tunnel import http_proxy

_SCHEMES = ("http", "https", "ws", "wss")
# The message is taken from the midst of bulk output, so that it is a command's and no heartbeat.
_BULK_MESSAGE, _BULK_BEFORE_DROP = 1 << 10, 64 << 10


@contextmanager
def breakable(subject: Subject) -> Iterator[Subject]:
    if not _can_be_rerouted(subject):
        yield subject
        return
    with http_proxy() as port, _Link(port) as link:
        # Lower case wins over upper case, and an empty value cancels NO_PROXY.
        variables = {f"{scheme}_proxy": f"http://127.0.0.1:{link.port}" for scheme in _SCHEMES}

        def lossy_shell_on(terminal: Terminal, *arguments: Any, **more: Any) -> object:
            return shell_on(_LossyTerminal(terminal, link), *arguments, **more)

        with (
            mock.patch.dict(os.environ, variables, no_proxy=""),
            mock.patch.object(_daytona, "shell_on", lossy_shell_on),
        ):
            yield dataclasses.replace(subject, link=link)


def _can_be_rerouted(subject: Subject) -> bool:
    if subject.via or urllib.request.getproxies().keys() & {*_SCHEMES, "all", "socks"}:
        return False  # the user's own route must not be bypassed
    api = (Target.parse(subject.target)[1] | dict(subject.options)).get("api")
    # API v2 uses websockets, which ignored proxies until version 15.
    return api == "v0" or not HAS_V2 or int(version("websockets").partition(".")[0]) >= 15


class _Link(FaultProxy):
    """A proxy cannot take a message out of TLS, so one is dropped as it leaves the SDK."""

    _bytes_until_drop: int | None = None

    def drop_message(self) -> None:
        self._bytes_until_drop = _BULK_BEFORE_DROP

    def loses(self, message: bytes) -> bool:
        if self._bytes_until_drop is None or len(message) < _BULK_MESSAGE:
            return False
        left = self._bytes_until_drop
        self._bytes_until_drop = left - len(message) if left > 0 else None
        return left <= 0


class _LossyTerminal:
    def __init__(self, terminal: Terminal, link: _Link) -> None:
        self._terminal, self._link = terminal, link

    async def read(self) -> bytes:
        while self._link.loses(message := await self._terminal.read()):
            pass
        return message

    async def write(self, data: bytes, /) -> None:
        await self._terminal.write(data)
