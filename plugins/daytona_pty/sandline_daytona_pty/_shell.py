"""Turns a terminal into the launcher's `Shell`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sandline.plugin import LauncherOptions, Pipe, Shell, ShellRequest
from sandline_daytona_pty._framed_shell import run_on
from sandline_daytona_pty._handoff import run_directly
from sandline_daytona_pty._terminal import Terminal

# Daytona queues 256 messages for a client and drops the rest. The margin is for acknowledgements.
_DAYTONA_MESSAGES = 200


@asynccontextmanager
async def shell_on(
    terminal: Terminal, request: ShellRequest, options: LauncherOptions, *, is_remote: bool
) -> AsyncIterator[Shell]:
    if request.is_framed:
        # Time out before the launcher does, because its error cannot show the terminal's output.
        first = await run_directly(terminal, request.argv, options.connect_timeout * 0.8)
        yield _RawShell(terminal, first, _DAYTONA_MESSAGES if is_remote else 0)
    else:
        async with run_on(terminal, request.argv, options, is_remote=is_remote) as shell:
            yield shell


class _RawShell:
    def __init__(self, terminal: Terminal, first: bytes, message_limit: int) -> None:
        self.message_limit = message_limit
        self.stdin, self.stdout, self.stderr = terminal, self, Pipe()
        self.stderr.end()
        self._terminal = terminal
        self._unread = first

    async def read(self, size: int, /) -> bytes:
        data = self._unread or await self._terminal.read()
        self._unread = data[size:]
        return data[:size]

    async def resize(self, columns: int, rows: int, /) -> None:
        """The launcher gives each command a terminal of its own."""
