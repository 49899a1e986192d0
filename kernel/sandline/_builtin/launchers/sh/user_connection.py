"""One user's presence on the far side, across lost links."""

import asyncio
import itertools
import time
from contextlib import suppress

from sandline._builtin.launchers.sh.pool import Link
from sandline._builtin.launchers.sh.settings import Site
from sandline._core.errors import ConnectFailed, ConnectionLost, SandboxClosed, SandlineError
from sandline._core.tasks import Outcome, cancel, logger

_LAST_TRY_SECONDS = 5


class Account:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._numbers = itertools.count(1)
        self._link: Link | None = None
        self._attempt: Outcome[Link] | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._claiming: asyncio.Task[None] | None = None
        self._caller_knows_of_loss = False
        self._has_lapsed = False
        self._closed = False

    @property
    def has_connected(self) -> bool:
        return self._link is not None

    @property
    def _needs_claim(self) -> bool:
        """The far side ends background children that stay unclaimed for a lease."""
        return self._site.has_link and not self._site.keep_background

    @property
    def _has_told_of_loss(self) -> bool:
        return self._caller_knows_of_loss or bool(self._link and self._link.failed_a_call)

    async def link(self) -> Link:
        """The live link, made anew if the last one was lost."""
        if self._closed:
            raise SandboxClosed("the sandbox is closed; use it inside its `async with` block")
        try:
            link = await self._reach()
        except SandlineError:
            self._caller_knows_of_loss = True
            raise
        self._caller_knows_of_loss = False
        if not self._claiming and self._needs_claim:
            self._claiming = asyncio.create_task(self._keep_claim(link))
        if self._has_lapsed:
            self._has_lapsed = False
            raise ConnectionLost(
                f"the link was down for longer than its lease ({self._site.options.lease:g} s), so "
                "background children may have been ended; start them again, or raise lease"
            )
        return link

    async def close(self) -> None:
        """End what this user started. Raises if that is unconfirmed and the caller cannot know."""
        self._closed = True
        await cancel(*filter(None, [self._claiming]))
        try:
            if self._link:
                async with asyncio.timeout(_LAST_TRY_SECONDS):
                    link = await self._reach()
                await link.close()
        except (ConnectFailed, ConnectionLost, TimeoutError) as error:
            message = (
                "the link is down, so the far side will end the sandbox's processes by itself, "
                f"within two leases ({2 * self._site.options.lease:g} s)"
            )
            if not self._has_told_of_loss:
                raise ConnectionLost(message) from error
            logger.info(message)
        finally:
            await cancel(*filter(None, [self._connecting]))
            if self._link:
                await self._link.abandon()

    async def _reach(self) -> Link:
        if self._link and not self._link.warden.error:
            return self._link
        if not self._attempt or self._attempt.settled:
            is_first, self._attempt = not self._attempt, Outcome()
            self._connecting = asyncio.create_task(self._connect(self._attempt, is_first))
        return await self._attempt.get()

    async def _connect(self, attempt: Outcome[Link], is_first: bool) -> None:
        link = None
        try:
            if self._link:
                await self._link.abandon()  # so that the transport drops its dead connections
            link = Link(self._site, self._numbers, is_first=is_first)
            await link.warden.far_side.get()
        except BaseException as error:
            try:
                if link:
                    await link.abandon()
            finally:
                closed = SandboxClosed("the sandbox was closed while it was connecting")
                attempt.fail(error if isinstance(error, Exception) else closed)
            if not isinstance(error, Exception):
                raise
        else:
            if self._link and self._needs_claim and not self._has_told_of_loss:
                outage = time.time() - self._link.warden.heard_at
                self._has_lapsed |= outage > self._site.options.lease
            self._link = link
            attempt.set(link)

    async def _keep_claim(self, link: Link) -> None:
        """Reconnect unasked, for as long as there may be something to claim."""
        options = self._site.options
        try:
            while True:
                await link.ended.wait()
                await link.abandon()
                async with asyncio.timeout(2 * options.lease):
                    while link.warden.error:
                        await asyncio.sleep(options.keepalive)
                        with suppress(SandlineError):
                            link = await self._reach()
        except TimeoutError:
            logger.warning("the sandbox was unreachable past its lease; its processes have ended")
            self._claiming = None
