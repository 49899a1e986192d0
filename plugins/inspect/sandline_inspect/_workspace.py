"""Opens one sample's sandbox, and cleans up after it."""

import asyncio
import logging
from contextlib import AbstractAsyncContextManager
from typing import Self

import anyio

from sandline import Sandbox, SandlineError
from sandline.plugin import Outcome, cancel, uninterrupted
from sandline_inspect import _directories
from sandline_inspect._config import SandlineConfig, connect

logger = logging.getLogger("sandline.inspect")


class Workspace:
    """One sample's sandbox, and its directory if it needs one.

    Inspect may open a sandbox in one asyncio task and close it in another, so the workspace holds
    the sandbox open in a task of its own.
    """

    def __init__(self, source: SandlineConfig | AbstractAsyncContextManager[Sandbox]) -> None:
        """`source` is a target, which samples may share, or a context that opens a sandbox."""
        self.directory: str | None = None
        """The directory that was created for the sample. A disposable sandbox needs none."""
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
            with anyio.CancelScope(shield=True):
                await cancel(self._holder)
            raise
        return self

    async def close(self, *, keep: bool = False) -> None:
        """Kill the sample's processes, and remove its directory unless `keep` is set.

        Closing finishes even if it is cancelled. A failure is only logged as a warning, so that the
        sample keeps its score.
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
            # Remove the directory only after closing, when no process is left to write to it.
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
                "could not remove %r (to try again, run `inspect sandbox cleanup sandline "
                "TARGET`): %s",
                directory,
                error,
            )
