"""Opens one SSH connection as the user's own `ssh` would, and explains any failure."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import asyncssh

from sandline import ConnectFailed, SandlineError
from sandline.plugin import ConnectRequest
from sandline_ssh._asyncssh.algorithms import allowed
from sandline_ssh._asyncssh.credentials import Credentials
from sandline_ssh._asyncssh.host_keys import HostKeyCheck
from sandline_ssh._asyncssh.support import check_settings, needs_openssh
from sandline_ssh._config.host import HostConfig
from sandline_ssh._login import Login, cannot_reach
from sandline_ssh._options import SECRETS, SshOptions
from sandline_ssh._tunnels import socket_to_command

_FAMILIES = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}


@asynccontextmanager
async def dial(request: ConnectRequest[SshOptions]) -> AsyncIterator[asyncssh.SSHClientConnection]:
    login = await Login.prepare(request)
    hops = [await asyncio.to_thread(_Hop, login, config) for config in login.route]
    async with AsyncExitStack() as stack:
        connection = None
        for hop in hops:
            hop.previous = connection
            connection = await stack.enter_async_context(login.attempts(hop.config, hop.attempt))
        assert connection
        yield connection


class _Hop:
    """The connection to one host on the route, made through the previous host if there is one."""

    def __init__(self, login: Login, config: HostConfig) -> None:
        check_settings(config, has_detour=bool(login.via or config.options.connect_to))
        self.config = config
        self.previous: asyncssh.SSHClientConnection | None = None
        self._login = login
        self._broken_exchanges = 0
        self._check = HostKeyCheck(config)
        self._credentials = Credentials(config)

    @property
    def _is_given_secrets(self) -> bool:
        return self.config is self._login.route[-1] and not self._check.changed

    async def attempt(self, stack: AsyncExitStack) -> asyncssh.SSHClientConnection:
        while True:
            try:
                return await self._connect(stack)
            except SandlineError:
                raise
            except (asyncssh.ConnectionLost, ConnectionResetError, BrokenPipeError) as error:
                self._broken_exchanges += self._check.is_exchanging_keys
                if self._broken_exchanges < 3:  # fewer may be the network's doing
                    raise ConnectionResetError(str(error)) from error
                raise ConnectFailed(  # asyncssh leaves it to the server to notice
                    f"{self.config} keeps hanging up in the key exchange, as sshd does if we "
                    "accept none of its host keys' types; check HostKeyAlgorithms"
                ) from error
            except (asyncssh.Error, ValueError) as error:
                is_host_key = isinstance(error, asyncssh.HostKeyNotVerifiable)
                if not (is_host_key and self._check.should_try_again(str(error))):
                    raise await asyncio.to_thread(self._explain, error) from error
            await stack.aclose()

    async def _connect(self, stack: AsyncExitStack) -> asyncssh.SSHClientConnection:
        config, arguments = self.config, self._arguments()
        if not self.previous:
            command = config.proxy_command
            if tunnel := self._login.detour() or (command and socket_to_command(command)):
                arguments["sock"] = await stack.enter_async_context(tunnel)
        async with self._credentials.keys() as keys:
            # None, unlike an empty list, keeps asyncssh from looking for keys of its own.
            arguments["client_keys"] = keys or None
            connection = await asyncssh.connect(config.host, config.port, **arguments)
        stack.push_async_callback(_disconnect, connection)
        return connection

    def _arguments(self) -> dict[str, Any]:
        config, settings, check = self.config, self.config.settings, self._check
        ciphers = allowed(config, "Ciphers")
        if not settings.is_changed("Ciphers"):
            ciphers.sort(key=lambda name: "gcm" not in name)  # the fastest
        signatures = allowed(config, "PubkeyAcceptedAlgorithms")
        compression = ["none", "zlib@openssh.com"]
        forwards_agent = self._is_given_secrets and settings.is_on("ForwardAgent")
        return {
            "config": None,
            "tunnel": self.previous,
            "family": _FAMILIES.get(settings.get("AddressFamily").lower(), socket.AF_UNSPEC),
            "local_addr": (address, 0) if (address := settings.get("BindAddress")) else None,
            "keepalive_interval": config.options.keepalive,
            "keepalive_count_max": 3,
            "utf8_decode_errors": "replace",  # a banner may be in any encoding
            "kex_algs": allowed(config, "KexAlgorithms"),
            "encryption_algs": ciphers,
            "mac_algs": allowed(config, "MACs"),
            "compression_algs": compression[:: -1 if settings.is_on("Compression") else 1],
            # Whom we trust
            "client_factory": lambda: check,
            "known_hosts": check.trusted,
            "host_key_alias": settings.get("HostKeyAlias").lower() or None,
            "server_host_key_algs": check.algorithms,
            "x509_trusted_certs": None,
            # Who we are
            "username": config.user,
            "password": self._login.password if self._is_given_secrets else None,
            "signature_algs": [_without_certificate(name) for name in signatures],
            "preferred_auth": settings.get("PreferredAuthentications") or (),
            "public_key_auth": settings.is_on("PubkeyAuthentication", "yes"),
            "password_auth": settings.is_on("PasswordAuthentication", "yes"),
            "kbdint_auth": settings.is_on("KbdInteractiveAuthentication", "yes"),
            "gss_host": None,
            "agent_path": None,
            # What commands get
            "agent_forwarding": forwards_agent and self._credentials.agent_socket("ForwardAgent"),
            "env": settings.all("SetEnv")[::-1],  # the first value wins
            "send_env": [name for name in os.environ if name not in SECRETS and config.sends(name)],
        }

    def _explain(self, error: Exception) -> ConnectFailed:
        config, check = self.config, self._check
        match error:
            case asyncssh.HostKeyNotVerifiable():
                problem = f"the host key of {config} is revoked, or signed by no known authority"
                return check.refusal or ConnectFailed(f"{problem}; ask the host's owner")
            case asyncssh.KeyExchangeFailed() if config.may_use_openssh:
                return needs_openssh(config, "the server's algorithms")
            case asyncssh.PermissionDenied():
                had_password = self._is_given_secrets and self._login.password is not None
                return check.changed or self._credentials.refused(had_password)
            case asyncssh.DisconnectError() if "authentication failures" in error.reason:
                return ConnectFailed(
                    f"{config} refused the login as {config.user!r} after too many keys; "
                    "name the right one with identity=FILE"
                )
        return cannot_reach(config, error)


def _without_certificate(algorithm: str) -> str:
    return algorithm.replace("-cert-v01" + ("" if "sk-" in algorithm else "@openssh.com"), "")


async def _disconnect(connection: asyncssh.SSHClientConnection) -> None:
    # No shell uses the connection now, and a graceful close would hang if the network is down.
    connection.abort()
    await connection.wait_closed()
