"""What a transport gives the launcher."""

import secrets
from collections.abc import Callable, Collection
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from pydantic import Field, model_validator

from sandline._requests import Capability, ConnectRequest, Source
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
    has_private_root: bool
    guest: bool = False
    tag: str = field(default_factory=lambda: f"SANDLINE_{secrets.token_hex(8)}")
    """The variable that marks these processes. The name is unique, so nested tags add up."""

    @property
    def stamp(self) -> int:
        """Twelve digits of the tag. With a command's number, they fit in a resource limit."""
        return 10**11 + int(self.tag.partition("_")[2], 16) % (8 * 10**11)

    @classmethod
    def of(
        cls, request: ConnectRequest[Any], open_shell: OpenShell, abilities: Collection[Capability]
    ) -> Self:
        options = request.options
        return cls(
            open_shell=open_shell,
            options=options if isinstance(options, LauncherOptions) else LauncherOptions(),
            directory=request.target.path,
            keep_background=request.keep_background,
            has_link="link" in abilities,
            has_private_root="private_root" in abilities,
        )

    def for_guest(self, open_shell: OpenShell) -> "Site":
        """For another user, with a tag of its own."""
        return Site(
            open_shell=open_shell,
            options=self.options,
            directory="/",
            keep_background=self.keep_background,
            has_link=self.has_link,
            has_private_root=self.has_private_root,
            guest=True,
        )
