"""Keeps one sandbox open for as long as its ref is valid."""

import asyncio
import logging
import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from pydantic_ai.workspaces import WorkspaceUnavailableError

from sandline import Sandbox
from sandline.plugin import Outcome

logger = logging.getLogger("sandline.pydantic_ai")


class Environment:
    """Holds its sandbox in a task of its own, because the tool call that opens it soon ends."""

    def __init__(self, connect: Callable[[], AbstractAsyncContextManager[Sandbox]]) -> None:
        self._connect = connect
        self._opened = Outcome[tuple[Sandbox, str]]()
        self._closing = asyncio.Event()
        self._holder = asyncio.create_task(self._hold())

    async def open(self) -> tuple[Sandbox, str]:
        """Return the sandbox and its starting directory. If opening failed before, try again."""
        if self._closing.is_set():
            raise WorkspaceUnavailableError("the sandbox is closed")
        if self._opened.error:
            self._opened = Outcome()
            self._holder = asyncio.create_task(self._hold())
        return await self._opened.get()

    async def close(self) -> None:
        self._closing.set()
        if not self._opened.settled:
            self._opened.fail(WorkspaceUnavailableError("the sandbox was closed as it opened"))
            self._holder.cancel()
        await asyncio.wait([self._holder])

    async def _hold(self) -> None:
        try:
            async with self._connect() as box:
                directory = (await box.run("pwd -P", check=True)).stdout.removesuffix(b"\n")
                self._opened.set((box, os.fsdecode(directory)))
                await self._closing.wait()
        except Exception as error:
            if self._opened.settled:  # raising would cost the caller the results of finished runs
                logger.warning("could not confirm that a sandbox has closed: %s", error)
            failure = WorkspaceUnavailableError(f"could not open the sandbox: {error}")
            failure.__cause__ = error
            self._opened.fail(failure)
