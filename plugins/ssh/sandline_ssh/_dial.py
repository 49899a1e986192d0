"""Opens one SSH connection as the user's own `ssh` would, and explains any failure."""

import asyncio
import errno
import os
import random
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

import asyncssh

from sandline import ConnectFailed, InvalidRequest, SandlineError
from sandline.plugin import ConnectRequest
from sandline_ssh._config import Address, HostConfig
from sandline_ssh._credentials import Credentials, secret
from sandline_ssh._host_keys import HostKeyCheck
from sandline_ssh._options import SshOptions
from sandline_ssh._tunnels import socket_through, socket_to_address, socket_to_command

_MAX_JUMPS = 8
_MARGIN_SECONDS = 0.1


@asynccontextmanager
async def dial(request: ConnectRequest[SshOptions]) -> AsyncIterator[asyncssh.SSHClientConnection]:
    target, options = request.target, request.options
    # Time out just before the launcher does, so that the error can name the host.
    margin = min(_MARGIN_SECONDS, options.connect_timeout / 10)
    deadline = asyncio.get_running_loop().time() + options.connect_timeout - margin
    destination = Address(target.host or "", target.port, target.user)
    route = await asyncio.to_thread(route_to, destination, options)
    password = secret(options.password or target.password, "SANDLINE_SSH_PASSWORD")
    async with AsyncExitStack() as stack:
        connection = None
        for config in route:
            hop = _Hop(config, password if config is route[-1] else None, request, connection)
            connection = await hop.open(stack, deadline)
        assert connection
        yield connection


def route_to(address: Address, options: SshOptions, depth: int = 0) -> list[HostConfig]:
    """Return the hosts to connect through, in order: the jump hosts, then `address` itself."""
    if depth > _MAX_JUMPS:
        raise InvalidRequest(f"ProxyJump forms a loop at {address.host!r}; correct the SSH config")
    config = HostConfig(address, options)
    if not (jumps := config.jumps):
        return [config]
    later = [HostConfig(jump, options) for jump in jumps[1:]]
    return [*route_to(jumps[0], options, depth + 1), *later, config]


class _Hop:
    """The connection to one host on the route, made through the previous host if there is one."""

    def __init__(
        self,
        config: HostConfig,
        password: str | None,
        request: ConnectRequest[SshOptions],
        previous: asyncssh.SSHClientConnection | None,
    ) -> None:
        self._config = config
        self._password = password
        self._via = None if previous else request.via
        self._previous = previous

    async def open(self, stack: AsyncExitStack, deadline: float) -> asyncssh.SSHClientConnection:
        config = self._config
        check = await asyncio.to_thread(HostKeyCheck, config)
        credentials = await asyncio.to_thread(Credentials, config, self._password)
        arguments = self._arguments(check) | credentials.arguments()
        delay, hung_up = 0.1, False
        try:
            async with asyncio.timeout_at(deadline):
                while True:
                    try:
                        return await self._connect(stack, arguments)
                    except (asyncssh.ConnectionLost, ConnectionResetError, BrokenPipeError):
                        # By default, sshd starts to drop new connections once ten logins are in
                        # progress (MaxStartups). A ProxyCommand is not run again: it may have
                        # failed by itself, and it may prompt the user each time.
                        if config.get("ProxyCommand") and not self._via:
                            raise
                        hung_up = True
                    await asyncio.sleep(delay * random.uniform(0.5, 1.5))
                    delay = min(2 * delay, 2)
        except SandlineError:
            raise
        except (asyncssh.Error, OSError, ValueError) as error:
            if hung_up and isinstance(error, TimeoutError):
                raise ConnectFailed(
                    f"{config} kept hanging up, as sshd does past MaxStartups; check that sshd "
                    "listens there, or raise connect_timeout"
                ) from error
            raise self._explain(error, check, credentials) from error

    async def _connect(
        self, stack: AsyncExitStack, arguments: dict[str, Any]
    ) -> asyncssh.SSHClientConnection:
        address = self._config.address
        async with AsyncExitStack() as attempt:
            if tunnel := self._tunnel():
                arguments = arguments | {"sock": await attempt.enter_async_context(tunnel)}
            connection = await asyncssh.connect(
                address.host, address.port or (), username=address.user or (), **arguments
            )
            attempt.push_async_callback(_disconnect, connection)
            stack.push_async_exit(attempt.pop_all())
        return connection

    def _tunnel(self) -> AbstractAsyncContextManager[socket.socket] | None:
        if self._via:
            return socket_through(self._via, self._config.host, self._config.port)
        if self._previous:
            return None
        if address := self._config.options.connect_to:
            return socket_to_address(address, self._config.options.connect_timeout)
        if command := self._config.get("ProxyCommand"):
            return socket_to_command(command)
        return None

    def _arguments(self, check: HostKeyCheck) -> dict[str, Any]:
        config = self._config
        arguments: dict[str, Any] = {
            "config": None,
            "options": config.base_options(),
            "client_factory": lambda: check,
            "known_hosts": check.trusted,
            "tunnel": self._previous,
            "proxy_command": None,
            "connect_timeout": None,
            "keepalive_interval": config.options.keepalive,
            "keepalive_count_max": 3,
        }
        if not config.get("HostKeyAlgorithms"):
            arguments["server_host_key_algs"] = check.algorithms
        if not config.get("Ciphers"):
            arguments["encryption_algs"] = "^aes128-gcm@openssh.com,aes256-gcm@openssh.com"
        return arguments

    def _explain(
        self, error: Exception, check: HostKeyCheck, credentials: Credentials
    ) -> ConnectFailed:
        where = self._config
        match error:
            case asyncssh.HostKeyNotVerifiable() if check.refusal:
                return check.refusal
            case asyncssh.HostKeyNotVerifiable():
                problem = f"the host key of {where} is revoked, or signed by no known authority"
                return ConnectFailed(f"{problem}; ask the host's owner")
            case asyncssh.PermissionDenied():
                return credentials.refused()
            case socket.gaierror():
                return ConnectFailed(f"cannot resolve the host {where.host!r}; check its spelling")
            case TimeoutError():
                problem = "did not answer in time; check that it is up, or raise connect_timeout"
                return ConnectFailed(f"{where} {problem}")
            case OSError(errno=int(code)) if code in errno.errorcode:
                reason = os.strerror(code)
            case _:
                reason = str(error)
        return ConnectFailed(
            f"cannot reach {where} ({reason}); check the address, and that sshd listens there"
        )


async def _disconnect(connection: asyncssh.SSHClientConnection) -> None:
    # No shell uses the connection now, and a graceful close would hang if the network is down.
    connection.abort()
    await connection.wait_closed()
