"""What both clients do to log in: find the route, and try again when a busy server hangs up."""

import asyncio
import errno
import os
import random
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Self, TypeVar

from sandline import ConnectFailed, Sandbox, SandlineError
from sandline.plugin import ConnectRequest
from sandline_ssh._config.host import HostConfig, route_to
from sandline_ssh._config.settings import Address
from sandline_ssh._options import SshOptions, secret
from sandline_ssh._tunnels import socket_through, socket_to_address

_T = TypeVar("_T")
_MARGIN_SECONDS = 0.1


@dataclass(frozen=True)
class Login:
    route: list[HostConfig]
    password: str | None
    via: Sandbox | None
    deadline: float

    @classmethod
    async def prepare(cls, request: ConnectRequest[SshOptions]) -> Self:
        target, options = request.target, request.options
        # Time out just before the launcher does, so that the error can name the host.
        margin = min(_MARGIN_SECONDS, options.connect_timeout / 10)
        deadline = asyncio.get_running_loop().time() + options.connect_timeout - margin
        destination = Address(target.host or "", target.port, target.user)
        route = await asyncio.to_thread(route_to, destination, options)
        password = secret(options.password or target.password, "SANDLINE_SSH_PASSWORD")
        return cls(route, password, request.via, deadline)

    def detour(self) -> AbstractAsyncContextManager[socket.socket] | None:
        """The way to the first host, if `via` or `connect_to` replaces that of the config."""
        first = self.route[0]
        if self.via:
            return socket_through(self.via, first.host, first.port)
        if address := first.options.connect_to:
            return socket_to_address(address, first.options.connect_timeout)
        return None

    @asynccontextmanager
    async def attempts(
        self, config: HostConfig, attempt: Callable[[AsyncExitStack], Awaitable[_T]]
    ) -> AsyncIterator[_T]:
        """Call `attempt` until the server does not hang up, which it shows by `ConnectionError`.

        By default, sshd starts to drop new connections once ten logins are in progress.
        """
        delay, hung_up = 0.1, False
        async with AsyncExitStack() as kept:
            try:
                async with asyncio.timeout_at(self.deadline):
                    while True:
                        try:
                            async with AsyncExitStack() as stack:
                                result = await attempt(stack)
                                kept.push_async_exit(stack.pop_all())
                            break
                        except (ConnectionResetError, BrokenPipeError):
                            # A ProxyCommand may have failed by itself, and may prompt each time.
                            if config.proxy_command and not self.via:
                                raise
                            hung_up = True
                        await asyncio.sleep(delay * random.uniform(0.5, 1.5))
                        delay = min(2 * delay, 2)
            except SandlineError:
                raise
            except OSError as error:
                raise _explain(config, error, hung_up) from error
            yield result


def _explain(where: HostConfig, error: OSError, hung_up: bool) -> ConnectFailed:
    match error:
        case TimeoutError() if hung_up:
            return ConnectFailed(
                f"{where} kept hanging up, as sshd does past MaxStartups; check that sshd "
                "listens there, or raise connect_timeout"
            )
        case TimeoutError():
            problem = "did not answer in time; check that it is up, or raise connect_timeout"
            return ConnectFailed(f"{where} {problem}")
        case socket.gaierror():
            return ConnectFailed(f"cannot resolve the host {where.host!r}; check its spelling")
        case OSError(errno=int(code)) if code in errno.errorcode:
            return cannot_reach(where, os.strerror(code))
    return cannot_reach(where, error)


def cannot_reach(where: HostConfig, reason: object) -> ConnectFailed:
    return ConnectFailed(
        f"cannot reach {where} ({reason}); check the address, and that sshd listens there"
    )
