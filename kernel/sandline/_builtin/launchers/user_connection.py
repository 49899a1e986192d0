"""The connection for one remote user. It opens a new pool of shells when the old one breaks."""

import asyncio
import itertools
import time
from contextlib import suppress

from sandline._builtin.launchers.settings import ShellSettings
from sandline._builtin.launchers.sh.pool import ShellPool
from sandline._core.errors import ConnectFailed, ConnectionLost, SandboxClosed, SandlineError
from sandline._core.tasks import Outcome, cancel, logger

_RECONNECT_TO_CLOSE_SECONDS = 5


class UserConnection:
    def __init__(self, settings: ShellSettings) -> None:
        self._settings = settings
        self._numbers = itertools.count(1)
        self._pool: ShellPool | None = None
        self._attempt: Outcome[ShellPool] | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._reconnecting: asyncio.Task[None] | None = None
        self._caller_knows_of_loss = False
        self._lease_has_expired = False
        self._closed = False

    @property
    def has_connected(self) -> bool:
        return self._pool is not None

    @property
    def _must_stay_connected(self) -> bool:
        """True if background processes are killed when the client stays away for a lease."""
        return self._settings.has_link and not self._settings.keep_background

    @property
    def _has_reported_loss(self) -> bool:
        return self._caller_knows_of_loss or bool(self._pool and self._pool.failed_a_call)

    async def pool(self) -> ShellPool:
        """Return a working pool, reconnecting if the last one broke."""
        if self._closed:
            raise SandboxClosed("the sandbox is closed; use it inside its `async with` block")
        try:
            pool = await self._connected_pool()
        except SandlineError:
            self._caller_knows_of_loss = True
            raise
        self._caller_knows_of_loss = False
        if not self._reconnecting and self._must_stay_connected:
            self._reconnecting = asyncio.create_task(self._reconnect_in_background(pool))
        if self._lease_has_expired:
            self._lease_has_expired = False
            raise ConnectionLost(
                "the connection was down for longer than its lease "
                f"({self._settings.options.lease:g} s), so background processes may have been "
                "killed; start them again, or raise lease"
            )
        return pool

    async def close(self) -> None:
        """Kill this user's processes.

        If the connection is down, that cannot be confirmed. Raise `ConnectionLost` then, unless an
        earlier call has already reported the outage.
        """
        self._closed = True
        await cancel(*filter(None, [self._reconnecting]))
        try:
            if self._pool:
                async with asyncio.timeout(_RECONNECT_TO_CLOSE_SECONDS):
                    pool = await self._connected_pool()
                await pool.close()
        except (ConnectFailed, ConnectionLost, TimeoutError) as error:
            message = (
                "the connection is down, so the sandbox will kill its processes by itself, "
                f"within two leases ({2 * self._settings.options.lease:g} s)"
            )
            if not self._has_reported_loss:
                raise ConnectionLost(message) from error
            logger.info(message)
        finally:
            await cancel(*filter(None, [self._connecting]))
            if self._pool:
                await self._pool.abandon()

    async def _connected_pool(self) -> ShellPool:
        if self._pool and not self._pool.supervisor.error:
            return self._pool
        if not self._attempt or self._attempt.settled:
            is_first, self._attempt = not self._attempt, Outcome()
            self._connecting = asyncio.create_task(self._connect(self._attempt, is_first))
        return await self._attempt.get()

    async def _connect(self, attempt: Outcome[ShellPool], is_first: bool) -> None:
        pool = None
        try:
            if self._pool:
                await self._pool.abandon()  # so that the transport drops its dead connections
            pool = ShellPool(self._settings, self._numbers, is_first=is_first)
            await pool.supervisor.remote.get()
        except BaseException as error:
            try:
                if pool:
                    await pool.abandon()
            finally:
                closed = SandboxClosed("the sandbox was closed while it was connecting")
                attempt.fail(error if isinstance(error, Exception) else closed)
            if not isinstance(error, Exception):
                raise
        else:
            if self._pool and self._must_stay_connected and not self._has_reported_loss:
                outage = time.time() - self._pool.supervisor.heard_at
                self._lease_has_expired |= outage > self._settings.options.lease
            self._pool = pool
            attempt.set(pool)

    async def _reconnect_in_background(self, pool: ShellPool) -> None:
        """Reconnect without waiting for a call, so that background processes are not killed.

        After two leases they are gone, and this gives up.
        """
        options = self._settings.options
        try:
            while True:
                await pool.ended.wait()
                await pool.abandon()
                async with asyncio.timeout(2 * options.lease):
                    while pool.supervisor.error:
                        await asyncio.sleep(options.keepalive)
                        with suppress(SandlineError):
                            pool = await self._connected_pool()
        except TimeoutError:
            logger.warning("the sandbox was unreachable past its lease; its processes have ended")
            self._reconnecting = None
