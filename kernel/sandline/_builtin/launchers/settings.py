"""What the shells of one remote user have in common."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Self

from sandline._builtin.launchers.shell import LauncherOptions, OpenShell
from sandline._core.requests import Capability
from sandline._sandbox.transports import ConnectRequest


@dataclass(frozen=True, kw_only=True)
class ShellSettings:
    """Where and how one user's shells are opened."""

    open_shell: OpenShell
    options: LauncherOptions
    directory: str | None
    keep_background: bool
    has_link: bool
    has_private_root: bool
    is_other_user: bool = False
    tag: str = field(default_factory=lambda: f"SANDLINE_{secrets.token_hex(8)}")
    """The name of the environment variable that marks this sandbox's processes.

    The name is unique, so a process in nested sandboxes carries every tag.
    """

    @property
    def limit_tag(self) -> int:
        """The tag as twelve digits. With a command's number appended, it fits in a ulimit."""
        return 10**11 + int(self.tag.partition("_")[2], 16) % (8 * 10**11)

    @classmethod
    def of(
        cls,
        request: ConnectRequest[Any],
        open_shell: OpenShell,
        capabilities: Collection[Capability],
    ) -> Self:
        options = request.options
        return cls(
            open_shell=open_shell,
            options=options if isinstance(options, LauncherOptions) else LauncherOptions(),
            directory=request.target.path,
            keep_background=request.keep_background,
            has_link="link" in capabilities,
            has_private_root="private_root" in capabilities,
        )

    def for_other_user(self, open_shell: OpenShell) -> "ShellSettings":
        """Settings for the shells of another user, with a new tag."""
        return ShellSettings(
            open_shell=open_shell,
            options=self.options,
            directory="/",
            keep_background=self.keep_background,
            has_link=self.has_link,
            has_private_root=self.has_private_root,
            is_other_user=True,
        )
