"""As many SSH connections as the open shells need, since a server limits each one's sessions."""

import asyncio
import shlex
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, cast

import asyncssh

from sandline import ConnectFailed
from sandline.plugin import Outcome, Shell, ShellRequest, cancel
from sandline_ssh._channel import Channel

Dial = Callable[[], AbstractAsyncContextManager[asyncssh.SSHClientConnection]]

_USUAL_MAX_SESSIONS = 10
_MAY_BE_FULL = (
    asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED,
    asyncssh.OPEN_CONNECT_FAILED,
    asyncssh.OPEN_RESOURCE_SHORTAGE,
)
_WINDOW = 4 << 20


class _Line:
    """One connection, open for as long as a shell uses it."""

    def __init__(self, dial: Dial) -> None:
        self.connection = Outcome[asyncssh.SSHClientConnection]()
        self.users = 0
        self.is_fresh = True
        self.limit = _USUAL_MAX_SESSIONS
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
        self._lines: list[_Line] = []

    @asynccontextmanager
    async def open_shell(self, request: ShellRequest) -> AsyncIterator[Shell]:
        while True:
            async with self._seat() as line:
                connection = await line.connection.get()
                is_first, line.is_fresh = line.is_fresh, False
                try:
                    channel, shell = await connection.create_session(Channel, **_session(request))
                except asyncssh.ChannelOpenError as error:
                    if connection.is_closed():
                        raise ConnectFailed("the link was lost before the call began") from error
                    if error.code in _MAY_BE_FULL and not is_first:
                        line.limit = min(line.limit, line.users - 1)
                        continue
                    raise ConnectFailed(
                        f"the server refused a session ({error.reason}); "
                        "the account must be allowed to run commands, and terminals if you ask"
                    ) from error
                try:
                    yield cast(Channel, shell)
                finally:
                    channel.abort()
                return

    @asynccontextmanager
    async def _seat(self) -> AsyncIterator[_Line]:
        line = next((line for line in self._lines if line.users < line.limit), None)
        if line is None:
            self._lines.append(line := _Line(self._dial))
        line.users += 1
        try:
            yield line
        finally:
            line.users -= 1
            if not line.users:
                self._lines.remove(line)
                await cancel(line.task)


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
