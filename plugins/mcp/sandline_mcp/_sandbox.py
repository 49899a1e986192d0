"""Owns the sandbox, and runs the calls in it."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from mcp import MCPError
from mcp.types import INTERNAL_ERROR

from sandline import SandlineError, ToolCall, ToolResult
from sandline.cli import OpenSandbox
from sandline.plugin import Outcome, cancel, cancel_once
from sandline_agent import open_tools

_log = logging.getLogger("sandline.mcp")
# Some clients pass a protocol error on to the model, so the message says whose fault it is.
_NOT_THE_CALL = "This is a fault of the sandbox, not of the tool call. Stop and tell the user."


class ServedSandbox:
    """Connects in the background, since pulling an image can outlast a client's start-up limit."""

    def __init__(self, open_sandbox: OpenSandbox, settings: dict[str, Any]) -> None:
        self.has_failed = False
        self._tools = Outcome[Callable[[ToolCall], Coroutine[Any, Any, ToolResult]]]()
        self._holding = asyncio.create_task(self._hold(open_sandbox, settings))

    async def _hold(self, open_sandbox: OpenSandbox, settings: dict[str, Any]) -> None:
        try:
            async with open_sandbox() as box, open_tools(box, **settings) as run:
                self._tools.set(run)
                await asyncio.Event().wait()
        except Exception as error:  # even a plugin's bug, or calls would wait for ever
            self.has_failed = True
            _log.error("%s", error)
            self._tools.fail(_fault("The sandbox could not be opened", error))

    async def opened(self) -> None:
        """Wait until the sandbox is open. Raises `MCPError` if it could not be opened."""
        await self._tools.get()

    async def call(self, call: ToolCall) -> ToolResult:
        run = await self._tools.get()
        try:
            return await cancel_once(run(call))
        except SandlineError as error:
            _log.error("%s", error)
            raise _fault("The connection to the sandbox failed", error) from error

    async def close(self) -> None:
        await cancel(self._holding)


def _fault(what: str, error: Exception) -> MCPError:
    return MCPError(INTERNAL_ERROR, f"{what}: {error}. {_NOT_THE_CALL}")
