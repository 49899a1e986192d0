"""The connection for one remote user. It opens a new link when the old one breaks."""

import asyncio
import time
from contextlib import suppress

from sandline._builtin.launchers.link import Link
from sandline._builtin.launchers.python.link import PythonLink
from sandline._builtin.launchers.selection import LinkOpener
from sandline._builtin.launchers.settings import ShellSettings
from sandline._core.errors import ConnectFailed, ConnectionLost, SandboxClosed, SandlineError
from sandline._core.tasks import Outcome, cancel, logger

_RECONNECT_TO_CLOSE_SECONDS = 5


class UserConnection:
    def __init__(self, settings: ShellSettings) -> None:
        self._settings = settings
        self._opener = LinkOpener(settings)
        self._link: Link | None = None
        self._attempt: Outcome[Link] | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._reconnecting: asyncio.Task[None] | None = None
        self._caller_knows_of_loss = False
        self._unreported: SandlineError | None = None
        """Why background processes may have been killed, if no call has said so yet."""
        self._closed = False

    @property
    def latest(self) -> Link | None:
        """The link that was opened last. It may have broken since."""
        return self._link

    @property
    def _must_stay_connected(self) -> bool:
        """True if background processes are killed when the client stays away for a lease."""
        return self._settings.has_link and not self._settings.keep_background

    @property
    def _has_reported_loss(self) -> bool:
        return self._caller_knows_of_loss or bool(self._link and self._link.failed_a_call)

    async def link(self) -> Link:
        """Return a working link, reconnecting if the last one broke."""
        if self._closed:
            raise SandboxClosed("the sandbox is closed; use it inside its `async with` block")
        try:
            link = await self._connected_link()
        except SandlineError:
            self._caller_knows_of_loss = True
            self._report_loss()
            raise
        self._caller_knows_of_loss = False
        if not self._reconnecting and self._must_stay_connected:
            self._reconnecting = asyncio.create_task(self._reconnect_in_background(link))
        self._report_loss()
        return link

    def _report_loss(self) -> None:
        loss, self._unreported = self._unreported, None
        if loss:
            raise loss

    async def close(self) -> None:
        """Kill this user's processes.

        If the connection is down, that cannot be confirmed. Raise `ConnectionLost` then, unless an
        earlier call has already reported the outage.
        """
        self._closed = True
        await cancel(*filter(None, [self._reconnecting]))
        has_reported_loss = self._has_reported_loss  # to a call other than this one
        try:
            if self._link:
                async with asyncio.timeout(_RECONNECT_TO_CLOSE_SECONDS):
                    link = await self._connected_link()
                await link.close()
        except (ConnectFailed, ConnectionLost, TimeoutError) as error:
            lease = self._settings.options.lease
            message = (
                "the connection is down, so the sandbox will kill its processes by itself, "
                f"within {lease + max(lease, self._settings.resume_in_sandbox):g} s"
            )
            if not has_reported_loss:
                raise ConnectionLost(message) from error
            logger.info(message)
        finally:
            await cancel(*filter(None, [self._connecting]))
            if self._link:
                await self._link.abandon()

    async def _connected_link(self) -> Link:
        if self._link and not self._link.error:
            return self._link
        if not self._attempt or self._attempt.settled:
            self._attempt = Outcome()
            self._connecting = asyncio.create_task(self._connect(self._attempt))
        return await self._attempt.get()

    async def _connect(self, attempt: Outcome[Link]) -> None:
        try:
            if self._link:
                could_resume = self._settings.resume and isinstance(self._link, PythonLink)
                if could_resume and not self._has_reported_loss:
                    self._unreported = self._link.error
                await self._link.abandon()  # so that the transport drops its dead connections
            link = await self._opener.open()
        except BaseException as error:
            closed = SandboxClosed("the sandbox was closed while it was connecting")
            attempt.fail(error if isinstance(error, Exception) else closed)
            if not isinstance(error, Exception):
                raise
        else:
            lease = self._settings.options.lease
            has_expired = self._link and time.time() - self._link.heard_at > lease
            if has_expired and self._must_stay_connected and not self._has_reported_loss:
                self._unreported = self._unreported or ConnectionLost(
                    f"the connection was down for longer than its lease ({lease:g} s), so "
                    "background processes may have been killed; start them again, or raise lease"
                )
            self._link = link
            attempt.set(link)

    async def _reconnect_in_background(self, link: Link) -> None:
        """Reconnect without waiting for a call, so that background processes are not killed.

        After two leases they are gone, and this gives up.
        """
        options = self._settings.options
        try:
            while True:
                await link.ended.wait()
                await link.abandon()
                async with asyncio.timeout(2 * options.lease):
                    while link.error:
                        await asyncio.sleep(options.keepalive)
                        with suppress(SandlineError):
                            link = await self._connected_link()
        except TimeoutError:
            logger.warning("the sandbox was unreachable past its lease; its processes have ended")
            self._reconnecting = None
