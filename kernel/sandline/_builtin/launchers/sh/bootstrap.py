"""Sending a new shell its script, and explaining why a shell failed."""

import re
from contextlib import suppress

from sandline._builtin.launchers.shell import Shell
from sandline._builtin.scripts import quote, script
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
from sandline._core.validation import encode

# Scripts travel on stdin, where `ps` does not show them and `pkill -f` cannot match them.
# The third character of a fresh shell's IFS is a newline.
_BOOTSTRAP = 'sl_nl=${IFS#??}; IFS= read -r sl_line && eval "$sl_line"'


def shell_argv(tag: str, role: str) -> tuple[str, ...]:
    return ("env", f"{tag}={role}", "sh", "-c", _BOOTSTRAP)


def line(*words: str) -> bytes:
    """Quote `words` as one shell command on one line."""
    return encode(" ".join(map(quote, words)).replace("\n", "'\"$sl_nl\"'") + "\n")


def first_line(*scripts: str, **variables: object) -> bytes:
    assignments = "".join(f"{name}={quote(str(value))}\n" for name, value in variables.items())
    return line("eval", assignments + script(*(f"launchers/sh/{name}" for name in scripts)))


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
    with suppress(StdinClosed, BrokenPipeError):
        await shell.stdin.write(data)
