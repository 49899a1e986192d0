"""The `shell` tool with a shell that lasts. Its docstring is sent to the model."""

import asyncio
from contextlib import AsyncExitStack

from sandline import Session, SessionClosed
from sandline_agent._builtin import SandboxTools, ToolFailed

_RESTARTED = (
    "[the last shell has ended, so this ran in a new one; its directory, variables and functions "
    "are back to those at the start]"
)


class SessionShell(AsyncExitStack):
    def __init__(self, tools: SandboxTools) -> None:
        super().__init__()
        self._tools = tools
        self._session: Session | None = None
        self._turn = asyncio.Lock()

    async def shell(self, command: str) -> str:
        """Run a command in a shell (bash, where installed) and return its output.

        It has no input and no terminal. `cd`, variables and functions carry over to the next call,
        but the file tools still take paths from the starting directory.
        """
        async with self._turn:  # or overlapping calls would each open a shell
            return await self._run(command)

    async def _run(self, command: str) -> str:
        note = _RESTARTED if self._session and self._session.closed else ""
        if not self._session or note:
            await self.aclose()
            unset, settings = self._tools.shell_settings()
            opening = self._tools.box.session(**settings)
            self._session = await self.enter_async_context(opening)
            await self._session.run(unset)
        try:
            running = self._session.run(command, **self._tools.command_limits())
            return await self._tools.report(running, note)
        except SessionClosed as error:
            why = str(error).removesuffix("; open a new session")
            raise ToolFailed(f"{note}\n[{why}; the next call gets a new shell]".lstrip()) from None
