"""One sample's sandbox, from connecting to the last of its clean-up."""

import asyncio
import logging
from contextlib import AbstractAsyncContextManager
from typing import Self

import anyio

from sandline import Sandbox, SandlineError
from sandline.plugin import Outcome, uninterrupted
from sandline_inspect import _directories
from sandline_inspect._cancellation import stop
from sandline_inspect._config import SandlineConfig, connect

logger = logging.getLogger("sandline.inspect")


class Workspace:
    """Inspect may open and close it from different tasks, so one of its own holds it open."""

    def __init__(self, source: SandlineConfig | AbstractAsyncContextManager[Sandbox]) -> None:
        """`source` is a target that samples may share, or opens a sandbox for this one alone."""
        self.directory: str | None = None
        """The one made for the sample. A disposable sandbox needs none."""
        self._keep = False
        self._opened = Outcome[Sandbox]()
        self._released = asyncio.Event()
        self._holder = asyncio.create_task(self._hold(source))

    async def sandbox(self) -> Sandbox:
        return await self._opened.get()

    async def opened(self) -> Self:
        try:
            await self.sandbox()
        except BaseException:
            await stop(self._holder)
            raise
        return self

    async def close(self, *, keep: bool = False) -> None:
        """End the processes and, unless told to `keep` it, remove the directory.

        It finishes even if cancelled. A failure is a warning, so that no score is lost to it.
        """
        self._keep = keep
        self._released.set()
        with anyio.CancelScope(shield=True):
            await uninterrupted(asyncio.wait([self._holder]))

    async def _hold(self, source: SandlineConfig | AbstractAsyncContextManager[Sandbox]) -> None:
        try:
            if isinstance(source, SandlineConfig):
                await self._hold_on(source)
            else:
                async with source as box:
                    await self._lend(box)
        except Exception as error:
            if self._opened.settled:
                logger.warning("could not confirm that a sample's sandbox has closed: %s", error)
            self._opened.fail(error)

    async def _hold_on(self, config: SandlineConfig) -> None:
        try:
            async with connect(config) as host:
                if "disposable" in host.capabilities:
                    return await self._lend(host)
                self.directory = await _directories.choose(host, config)
                await _directories.make(host, self.directory)
            async with connect(config, self.directory) as box:
                await self._lend(box)
        finally:
            # Only now are the sample's processes gone, which might have written to it again.
            if self.directory and not self._keep:
                await uninterrupted(self._remove(config, self.directory))

    async def _lend(self, box: Sandbox) -> None:
        self._opened.set(box)
        await self._released.wait()

    async def _remove(self, config: SandlineConfig, directory: str) -> None:
        try:
            async with connect(config) as host:
                await _directories.remove(host, directory)
        except SandlineError as error:
            logger.warning(
                "could not remove %r, which `inspect sandbox cleanup sandline TARGET` will try "
                "again: %s",
                directory,
                error,
            )
