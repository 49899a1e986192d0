"""What a transport gives the launcher."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal, Protocol, Self

from pydantic import Field, model_validator

from sandline._core.requests import Source
from sandline._core.target import Options


@dataclass(frozen=True, kw_only=True)
class ShellRequest:
    argv: tuple[str, ...]
    """What to run. It is short, on one line, and holds nothing secret."""
    user: str | None = None
    """Set only for a transport that declared `user`."""
    terminal: tuple[int, int] | None = None
    """Set only for a transport that declared `terminal`."""
    is_framed: bool = False
    """The program frames and checks its own data, and needs neither end-of-file nor its own stderr.

    So a transport that has only a terminal may run it directly on that, in raw mode.
    """


class _Stdin(Protocol):
    async def write(self, data: bytes, /) -> None:
        """Send all of `data`, blocking while the reader is behind."""


class Shell(Protocol):
    """The pipes of a process in the sandbox. A `sandline.Process` is one.

    When the connection breaks, reads may end or raise. The launcher never mistakes that for a
    command's exit.

    If the connection drops output once some number of messages are unread, a shell for a request
    with `is_framed` can say how many are safe in an attribute `message_limit`.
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

opens_launcher = ContextVar("opens_launcher", default=False)
"""True in a task that opens a launcher's shell, which may be a command of another sandbox."""


class LauncherOptions(Options):
    """The options of every transport that uses `launch`. Times are in seconds."""

    launcher: Literal["auto", "python", "sh"] = "auto"
    """`auto` is `python` where the sandbox can run it, and otherwise `sh`."""
    connect_timeout: float = Field(default=30, gt=0, allow_inf_nan=False)
    keepalive: float = Field(default=5, ge=0.1, le=3600)
    """The time between heartbeats. After four missed ones, the connection counts as lost."""
    lease: float = Field(default=120, gt=0, allow_inf_nan=False)
    """How long the sandbox waits for a silent client before it kills the client's commands."""
    resume: float = Field(default=0, ge=0, le=7 * 86400)
    """How long calls wait for a broken connection to come back. With 0, they raise at once."""
    sudo: bool = False
    """Implement `user=` with `sudo -n` when the login user is not root."""

    @model_validator(mode="after")
    def _lease_outlasts_a_late_keepalive(self) -> Self:
        if self.lease < 2 * self.keepalive:
            raise ValueError(
                f"lease ({self.lease:g}) must be at least twice keepalive ({self.keepalive:g}); "
                "raise lease or lower keepalive"
            )
        return self
