"""What a transport gives the launcher, and how a bare shell is handed its script."""

import re
import secrets
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from pydantic import Field, model_validator

from sandline._checks import encode
from sandline._errors import (
    ConnectFailed,
    ConnectionLost,
    IntegrityError,
    InvalidRequest,
    PluginError,
    SandboxClosed,
    SandlineError,
    StdinClosed,
)
from sandline._requests import CHUNK, ConnectRequest, Source
from sandline._scripts import quote, script
from sandline._target import Options


@dataclass(frozen=True, kw_only=True)
class ShellRequest:
    argv: tuple[str, ...]
    """What to run. It is short, on one line, and holds nothing secret."""
    user: str | None = None
    """Set only for a transport that declared `user`."""
    terminal: tuple[int, int] | None = None
    """Set only for a transport that declared `terminal`."""


class _Stdin(Protocol):
    async def write(self, data: bytes, /) -> None:
        """Send all of `data`, waiting while the far side lags."""


class Shell(Protocol):
    """The pipes of a far process. A `sandline.Process` is one.

    When the link breaks, reads may end or raise. The launcher never takes that for an exit.
    """

    @property
    def stdin(self) -> _Stdin: ...

    @property
    def stdout(self) -> Source: ...

    @property
    def stderr(self) -> Source: ...

    async def resize(self, columns: int, rows: int, /) -> None:
        """Called only on a shell that was opened with a terminal."""


OpenShell = Callable[[ShellRequest], AbstractAsyncContextManager[Shell]]


class LauncherOptions(Options):
    """The options of every transport that is built on the launcher. Times are in seconds."""

    connect_timeout: float = Field(default=30, gt=0, allow_inf_nan=False)
    keepalive: float = Field(default=5, ge=0.1, le=3600)
    """The time between signs of life. A link that misses four in a row is lost."""
    lease: float = Field(default=120, gt=0, allow_inf_nan=False)
    """How long the far side goes on without hearing from the client."""
    sudo: bool = False
    """Let an account other than root serve `user=` through `sudo -n`."""

    @model_validator(mode="after")
    def _lease_outlasts_a_late_keepalive(self) -> Self:
        if self.lease < 2 * self.keepalive:
            raise ValueError(
                f"lease ({self.lease:g}) must be at least twice keepalive ({self.keepalive:g}); "
                "raise the one or lower the other"
            )
        return self


@dataclass(frozen=True, kw_only=True)
class Site:
    """Where and how one user's shells are opened."""

    open_shell: OpenShell
    options: LauncherOptions
    directory: str | None
    keep_background: bool
    has_link: bool
    guest: bool = False
    tag: str = field(default_factory=lambda: f"SANDLINE_{secrets.token_hex(8)}")
    """The variable that marks these processes. The name is unique, so nested tags add up."""

    @property
    def stamp(self) -> int:
        """Twelve digits of the tag. With a command's number, they fit in a resource limit."""
        return 10**11 + int(self.tag.partition("_")[2], 16) % (8 * 10**11)

    @classmethod
    def of(cls, request: ConnectRequest[Any], open_shell: OpenShell, *, has_link: bool) -> Self:
        options = request.options
        return cls(
            open_shell=open_shell,
            options=options if isinstance(options, LauncherOptions) else LauncherOptions(),
            directory=request.target.path,
            keep_background=request.keep_background,
            has_link=has_link,
        )

    def for_guest(self, open_shell: OpenShell) -> "Site":
        return Site(
            open_shell=open_shell,
            options=self.options,
            directory="/",
            keep_background=self.keep_background,
            has_link=self.has_link,
            guest=True,
        )


# Scripts travel on stdin, where `ps` does not show them and `pkill -f` cannot match them.
# The third character of a fresh shell's IFS is a newline.
_BOOTSTRAP = 'sl_nl=${IFS#??}; IFS= read -r sl_line && eval "$sl_line"'


def shell_argv(tag: str, role: str) -> tuple[str, ...]:
    return ("env", f"{tag}={role}", "sh", "-c", _BOOTSTRAP)


def line(*words: str) -> bytes:
    """A command of exactly these words, on one line."""
    return encode(" ".join(map(quote, words)).replace("\n", "'\"$sl_nl\"'") + "\n")


def first_line(*scripts: str, **variables: object) -> bytes:
    settings = "".join(f"{name}={quote(str(value))}\n" for name, value in variables.items())
    return line("eval", settings + script(*(f"_launcher/{name}" for name in scripts)))


class Noise:
    """The last of what a shell printed before it was ready, kept to explain a failed start."""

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
            problem = "the far side did not answer in time; check it, or raise connect_timeout"
        else:
            problem = f"the far side's shell did not start ({error})"
        failure = ConnectFailed(f"{problem}; it said {said!r}" if said else problem)
        failure.__cause__ = error
        return failure


def as_loss(error: Exception) -> SandlineError:
    """The error for the calls that a broken shell leaves without an outcome."""
    if isinstance(error, IntegrityError):
        return error
    loss = ConnectionLost(f"the link to the sandbox was lost, so the outcome is unknown ({error})")
    loss.__cause__ = error
    return loss


async def send_first(shell: Shell, data: bytes) -> None:
    """Send a script. A shell that cannot take it has ended, and its output will say why."""
    with suppress(StdinClosed, BrokenPipeError):
        await shell.stdin.write(data)
