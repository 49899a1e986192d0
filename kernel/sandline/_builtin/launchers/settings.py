"""What the shells of one remote user have in common."""

import dataclasses
import secrets
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from sandline._builtin.launchers.shell import LauncherOptions, OpenShell
from sandline._core.requests import Capability
from sandline._sandbox.sandbox import Sandbox
from sandline._sandbox.transports import ConnectRequest

MISSED_KEEPALIVES = 4
_RECONNECT_SECONDS = 5


async def _not_known_to_have_stopped() -> bool:
    return False


def _new_tag() -> str:
    return f"SANDLINE_{secrets.token_hex(8)}"


@dataclass(frozen=True, kw_only=True)
class ShellSettings:
    """Where and how one user's shells are opened."""

    open_shell: OpenShell
    options: LauncherOptions
    directory: str | None
    keep_background: bool
    has_link: bool
    has_private_root: bool
    is_disposable: bool
    transport_has_users: bool
    resume: float = 0
    """The option of that name or, if it is not set, what the caller prefers."""
    via: Sandbox | None = None
    has_stopped: Callable[[], Awaitable[bool]] = _not_known_to_have_stopped
    before_job: Callable[[], Awaitable[None]] | None = None
    """Raises if a job could not outlive this connection."""
    is_other_user: bool = False
    needs_python: bool = False
    """These shells cannot carry the sh launcher."""
    interpreter: str | None = None
    """A Python to try before the usual ones."""
    environment: Callable[[], Mapping[bytes, bytes]] | None = None
    """Returns what the next command inherits, if that is not the shell's own environment."""
    tag: str = field(default_factory=_new_tag)
    """The name of the environment variable that marks this sandbox's processes.

    The name is unique, so a process in nested sandboxes carries every tag.
    """

    @property
    def limit_tag(self) -> int:
        """The tag as twelve digits. With a command's number appended, it fits in a ulimit."""
        return 10**11 + int(self.tag.partition("_")[2], 16) % (8 * 10**11)

    @property
    def silence(self) -> float:
        """After this many seconds of silence, the connection counts as lost."""
        return MISSED_KEEPALIVES * self.options.keepalive

    @property
    def resume_in_via(self) -> float:
        return self.via._processes.resume if self.via else 0

    @property
    def longest_outage(self) -> float:
        return max(self.resume, self.resume_in_via)

    @property
    def resume_in_sandbox(self) -> float:
        """The launcher waits longer than the client, which notices late and must then reconnect."""
        if not self.resume:
            return 0
        keepalive = self.options.keepalive
        return max(self.resume + keepalive, self.silence) + keepalive + _RECONNECT_SECONDS

    @classmethod
    def of(
        cls,
        request: ConnectRequest[Any],
        open_shell: OpenShell,
        capabilities: Collection[Capability],
    ) -> Self:
        given = request.options
        options = given if isinstance(given, LauncherOptions) else LauncherOptions()
        return cls(
            open_shell=open_shell,
            options=options,
            resume=(options.resume or request.resume) if "link" in capabilities else 0,
            via=request.via,
            directory=request.target.path,
            keep_background=request.keep_background,
            has_link="link" in capabilities,
            has_private_root="private_root" in capabilities,
            is_disposable="disposable" in capabilities,
            transport_has_users="user" in capabilities,
        )

    def for_other_user(self, open_shell: OpenShell, directory: str) -> Self:
        """Settings for the shells of another user, with a new tag."""
        return dataclasses.replace(
            self,
            open_shell=open_shell,
            directory=directory,
            is_disposable=False,
            is_other_user=True,
            tag=_new_tag(),
        )
