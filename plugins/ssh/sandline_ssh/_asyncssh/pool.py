"""A pool of SSH connections.

Each shell needs one session, and a server limits the sessions on a connection (MaxSessions). The
pool opens another connection when the existing ones are full.
"""

import asyncio
import shlex
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, cast

import asyncssh

from sandline import ConnectFailed, ConnectionLost
from sandline.plugin import Outcome, Shell, ShellRequest, cancel
from sandline_ssh._asyncssh.channel import Channel

Dial = Callable[[], AbstractAsyncContextManager[asyncssh.SSHClientConnection]]

_DEFAULT_MAX_SESSIONS = 10
_MAY_BE_FULL = (
    asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED,
    asyncssh.OPEN_CONNECT_FAILED,
    asyncssh.OPEN_RESOURCE_SHORTAGE,
)
_WINDOW = 4 << 20


class _PooledConnection:
    """One connection, open for as long as a shell uses it."""

    def __init__(self, dial: Dial) -> None:
        self.connection = Outcome[asyncssh.SSHClientConnection]()
        self.sessions = 0
        self.is_fresh = True
        self.limit = _DEFAULT_MAX_SESSIONS
        self.task = asyncio.create_task(self._hold(dial))

    async def _hold(self, dial: Dial) -> None:
        try:
            async with dial() as connection:
                self.connection.set(connection)
                await connection.wait_closed()
                self.limit = 0
        except Exception as error:
            self.connection.fail(error)
        finally:
            self.limit = 0


class Pool:
    def __init__(self, dial: Dial) -> None:
        self._dial = dial
        self._connections: list[_PooledConnection] = []

    @asynccontextmanager
    async def open_shell(self, request: ShellRequest) -> AsyncIterator[Shell]:
        while True:
            async with self._reserve_session() as pooled:
                connection = await pooled.connection.get()
                is_first, pooled.is_fresh = pooled.is_fresh, False
                try:
                    channel, shell = await connection.create_session(Channel, **_session(request))
                except asyncssh.Error as error:
                    # While the connection is closing, only the reason shows that.
                    is_lost = connection.is_closed() or error.reason == "SSH connection closed"
                    if is_lost or not isinstance(error, asyncssh.ChannelOpenError):
                        lost = ConnectionLost(str(error))
                        raise ConnectFailed(
                            "the connection was lost before the call began"
                        ) from lost
                    if error.code in _MAY_BE_FULL and not is_first:
                        pooled.limit = min(pooled.limit, pooled.sessions - 1)
                        continue
                    raise ConnectFailed(
                        f"the server refused a session ({error.reason}); "
                        "allow the account to run commands, and to use a terminal if you need one"
                    ) from error
                try:
                    yield cast(Channel, shell)
                finally:
                    channel.abort()
                return

    @asynccontextmanager
    async def _reserve_session(self) -> AsyncIterator[_PooledConnection]:
        pooled = next(
            (pooled for pooled in self._connections if pooled.sessions < pooled.limit), None
        )
        if pooled is None:
            self._connections.append(pooled := _PooledConnection(self._dial))
        pooled.sessions += 1
        try:
            yield pooled
        finally:
            pooled.sessions -= 1
            if not pooled.sessions:
                self._connections.remove(pooled)
                await cancel(pooled.task)


def _session(request: ShellRequest) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "command": "exec " + shlex.join(request.argv),
        "encoding": None,
        "window": _WINDOW,
        "request_pty": False,
    }
    if request.terminal:
        settings |= {"request_pty": "force", "term_type": "xterm", "term_size": request.terminal}
    return settings
