"""Explaining why a shell did not start, or why it broke."""

import re
from contextlib import suppress

from sandline._builtin.launchers.shell import Shell
from sandline._core.errors import (
    ConnectFailed,
    ConnectionLost,
    IntegrityError,
    InvalidRequest,
    PluginError,
    SandboxClosed,
    SandlineError,
    StdinClosed,
)
from sandline._core.requests import CHUNK, Source


class StartupOutput:
    """The end of what a shell printed before it was ready. It explains a failed start."""

    def __init__(self) -> None:
        self._tail = b""

    def add(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-400:]

    async def collect(self, source: Source) -> None:
        while chunk := await source.read(CHUNK):
            self.add(chunk)

    def explain(self, error: Exception) -> SandlineError:
        """The error for a shell that never became ready."""
        if isinstance(error, ConnectFailed | InvalidRequest | PluginError | SandboxClosed):
            return error
        said = self._tail.decode(errors="replace").strip()
        if unknown := re.search(r"there is no user (.*)", said):  # from switch_user.sh
            return InvalidRequest(f"there is no user {unknown[1]!r}; `getent passwd` lists them")
        if isinstance(error, TimeoutError):
            problem = "the sandbox did not answer in time; check it, or raise connect_timeout"
        else:
            problem = f"the sandbox's shell did not start ({error})"
        failure = ConnectFailed(f"{problem}; it said {said!r}" if said else problem)
        failure.__cause__ = error
        return failure


def as_connection_lost(error: Exception) -> SandlineError:
    """The error for calls that were in progress when a shell broke."""
    if isinstance(error, IntegrityError):
        return error
    loss = ConnectionLost(f"the connection was lost, so the outcome is unknown ({error})")
    loss.__cause__ = error
    return loss


async def send_first(shell: Shell, data: bytes) -> None:
    """Send a shell its script. If the shell has already exited, its output will say why."""
    with suppress(StdinClosed, BrokenPipeError, ConnectionResetError):
        await shell.stdin.write(data)
