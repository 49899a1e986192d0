"""Listens for SSH clients, authenticates them and manages their sessions."""

import asyncio
import math
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import cast

import asyncssh

from sandline import InvalidRequest, Sandbox, SandlineError, Unsupported
from sandline.cli import plain
from sandline.plugin import Outcome, uninterrupted
from sandline_ssh._serve import defaults
from sandline_ssh._serve.channel import Channel
from sandline_ssh._serve.keys import Grant, StrPath, load_host_key, read_authorized_keys
from sandline_ssh._serve.relay import first_of, logger, relay
from sandline_ssh._serve.sftp import answer_sftp
from sandline_ssh._serve.spool import Spool

MAX_FORWARDS = 32
MAX_LOGINS = 100
"""The most connections that may be logging in at once. Further ones are dropped."""


@dataclass(frozen=True, kw_only=True)
class Server:
    """Where a running `serve` listens, and how a client can recognise it."""

    host: str
    port: int
    host_key: str
    """The public key, as in `ssh-ed25519 AAAA...`."""

    @property
    def known_hosts(self) -> str:
        """A line for a client's known_hosts file, with its newline."""
        place = self.host if self.port == 22 else f"[{self.host}]:{self.port}"
        return f"{place} {self.host_key}\n"


@asynccontextmanager
async def serve(
    sandbox: Sandbox,
    *,
    authorized_keys: StrPath,
    host_key: StrPath | None = None,
    host: str = defaults.HOST,
    port: int = 0,
    max_sessions: int = defaults.MAX_SESSIONS,
    login_timeout: float = defaults.LOGIN_TIMEOUT,
    keepalive: float = defaults.KEEPALIVE,
    max_spool: int = defaults.MAX_SPOOL,
    allow_forwarding: bool = False,
) -> AsyncIterator[Server]:
    """Serve `sandbox` over SSH to the clients whose keys are in the file `authorized_keys`.

    The file `host_key` is created if it is missing. Without `host_key`, the server generates a key
    and does not save it. Port 0 picks a free port.

    With `allow_forwarding`, clients may use `ssh -L` to reach ports on the sandbox's loopback.

    Leaving the block disconnects every client and terminates its running commands. `sandbox` stays
    open.
    """
    _check(
        sandbox,
        host,
        port,
        max_sessions=max_sessions,
        login_timeout=login_timeout,
        keepalive=keepalive,
        max_spool=max_spool,
    )
    if allow_forwarding and "ports" not in sandbox.capabilities:
        raise Unsupported(
            "forwarding needs Python in the sandbox; install it, or do not allow that"
        )
    await asyncio.to_thread(read_authorized_keys, authorized_keys)
    key = await asyncio.to_thread(load_host_key, host_key)
    service = _Service(sandbox, authorized_keys, max_sessions, Spool(max_spool))
    service.allow_forwarding = allow_forwarding
    try:
        listener = await asyncssh.listen(
            host,
            port,
            server_factory=partial(_Client, service),
            server_host_keys=[key],
            login_timeout=login_timeout,
            keepalive_interval=keepalive,
            keepalive_count_max=3,
            encoding=None,
            line_editor=False,
            # `ssh -R`, sockets and tunnels are refused by `SSHServer`'s defaults.
            agent_forwarding=False,
            x11_forwarding=False,
            password_auth=False,
            kbdint_auth=False,
            host_based_auth=False,
            gss_host=None,
        )
    except (OSError, UnicodeError) as error:
        code = getattr(error, "errno", None) or 0
        reason = os.strerror(code) if code > 0 else "no such address"
        raise InvalidRequest(
            f"cannot listen on {host!r} port {port} ({reason}); choose another host or port"
        ) from error
    try:
        address, port, *_ = listener.get_addresses()[0]
        public = " ".join(key.export_public_key().decode(errors="replace").split()[:2])
        yield Server(host=address, port=port, host_key=public)
    finally:
        listener.close()
        await uninterrupted(service.close())


def _check(box: object, host: object, port: object, **limits: object) -> None:
    if not isinstance(box, Sandbox):
        raise InvalidRequest("serve takes an open sandbox; get one from `sandline.connect`")
    if not host or not isinstance(host, str):
        raise InvalidRequest("host must be an address; to listen on every interface, use 0.0.0.0")
    if not isinstance(port, int) or not 0 <= port <= 65535:
        raise InvalidRequest(f"port must be a number from 0 to 65535, not {port!r}")
    for name, value in limits.items():
        if not isinstance(value, int | float) or not 0 < value < math.inf:
            raise InvalidRequest(f"{name} must be a positive number, not {value!r}")


class _Service:
    """The state that all client connections share."""

    def __init__(
        self, box: Sandbox, authorized_keys: StrPath, max_sessions: int, spool: Spool
    ) -> None:
        self.box = box
        self.authorized_keys = authorized_keys
        self.connections: set[asyncssh.SSHServerConnection] = set()
        self.logging_in: set[asyncssh.SSHServerConnection] = set()
        self.closed = self.allow_forwarding = False
        self._max_sessions = max_sessions
        self._spool = spool
        self._open_channels: set[Channel] = set()
        self._sessions: set[asyncio.Task[None]] = set()

    def require_free_session(self) -> None:
        if len(self._open_channels) >= self._max_sessions:
            raise asyncssh.ChannelOpenError(
                asyncssh.OPEN_RESOURCE_SHORTAGE,
                f"all {self._max_sessions} sessions are in use; wait, or raise --max-sessions",
            )

    def start(self, channel: Channel) -> None:
        self._open_channels.add(channel)
        session = asyncio.create_task(first_of(self._answer(channel), channel.wait_closed()))
        self._sessions.add(session)
        session.add_done_callback(self._sessions.discard)
        session.add_done_callback(lambda _: self._release(channel))

    async def forward(self, connection: asyncssh.SSHServerConnection, port: int) -> int:
        """Return a port here that reaches the sandbox's `port`, until the client disconnects."""
        ready = Outcome[int]()

        async def hold() -> None:
            try:
                async with self.box.forward_local(port) as local_port:
                    ready.set(local_port)
                    await connection.wait_closed()
            except SandlineError as error:
                ready.fail(asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, str(error)))

        self._sessions.add(task := asyncio.create_task(hold()))
        task.add_done_callback(self._sessions.discard)
        return await ready.get()

    async def close(self) -> None:
        self.closed = True
        connections = list(self.connections)
        for connection in connections:
            connection.close()
        for connection in connections:
            await connection.wait_closed()
        if self._sessions:
            await asyncio.wait(self._sessions)

    async def _answer(self, channel: Channel) -> None:
        await channel.started.wait()
        try:
            if channel.raw.get_subsystem():
                status = await answer_sftp(self.box, self._spool, channel)
            else:
                status = await relay(self.box, channel)
        except SandlineError as error:
            # Close the channel without an exit status, which ssh reports as its own failure.
            logger.warning("a session failed: %s", error)
            newline = "\r\n" if channel.terminal else "\n"
            await channel.write_stderr(f"sandline: {plain(str(error))}{newline}".encode())
        else:
            await channel.exit(status)
        # Free the slot now, before the client can ask for its next session.
        self._release(channel)

    def _release(self, channel: Channel) -> None:
        channel.raw.close()
        self._open_channels.discard(channel)


class _Client(asyncssh.SSHServer):
    def __init__(self, service: _Service) -> None:
        self._service = service
        self._connection: asyncssh.SSHServerConnection
        self._address = ""
        self._grants: dict[bytes, Grant] | None = None
        self._grant = Grant(terminal=False, forwarding=False)
        self._forwards: dict[int, asyncio.Future[int]] = {}

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn
        self._address = (conn.get_extra_info("peername") or ["a client"])[0]
        if self._service.closed or len(self._service.logging_in) >= MAX_LOGINS:
            conn.abort()
        else:
            self._service.connections.add(conn)
            self._service.logging_in.add(conn)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._grants is not None and self._connection in self._service.logging_in:
            logger.warning("%s did not log in with a listed key", self._address)
        self._service.connections.discard(self._connection)
        self._service.logging_in.discard(self._connection)

    async def begin_auth(self, username: str) -> bool:
        # Read for each connection, so that removing a line takes effect at once.
        if self._grants is None:
            path = self._service.authorized_keys
            try:
                self._grants = await asyncio.to_thread(read_authorized_keys, path)
            except InvalidRequest as error:
                logger.warning("nobody can log in: %s", error)
                self._grants = {}
        return True

    def public_key_auth_supported(self) -> bool:
        return True

    def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        if grant := (self._grants or {}).get(key.public_data):
            self._grant = grant
        return grant is not None

    def auth_completed(self) -> None:
        self._service.logging_in.discard(self._connection)

    async def connection_requested(
        self, dest_host: str, dest_port: int, orig_host: str, orig_port: int
    ) -> asyncssh.SSHTCPSession[bytes]:
        if not (self._service.allow_forwarding and self._grant.forwarding):
            raise _prohibited("this server or key does not allow forwarding")
        if dest_host not in ("localhost", "127.0.0.1", "::1"):
            raise _prohibited("only ports on the sandbox's localhost can be reached")
        if dest_port not in self._forwards:
            if len(self._forwards) >= MAX_FORWARDS:
                raise _prohibited(f"a connection may forward {MAX_FORWARDS} ports")
            opening = self._service.forward(self._connection, dest_port)
            self._forwards[dest_port] = asyncio.ensure_future(opening)
        port = await self._forwards[dest_port]
        return cast(
            "asyncssh.SSHTCPSession[bytes]",
            await self._connection.forward_connection("127.0.0.1", port),
        )

    async def session_requested(self) -> Channel:
        # This is async so that no other task runs between the check and the session being counted.
        self._service.require_free_session()
        allowed = self._grant.terminal and "terminal" in self._service.box.capabilities
        return Channel(allow_terminal=allowed, on_open=self._service.start)


def _prohibited(reason: str) -> asyncssh.ChannelOpenError:
    return asyncssh.ChannelOpenError(asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED, reason)
