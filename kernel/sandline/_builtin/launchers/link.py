"""What `launch` needs from either launcher."""

import asyncio
from typing import Literal, NamedTuple, Protocol

from sandline._core.errors import SandlineError
from sandline._core.requests import RawProcess, SpawnRequest
from sandline._core.tasks import Outcome


class LinkInfo(NamedTuple):
    launcher: Literal["python", "sh"]
    directory: str
    can_switch_user: bool
    serves_other_users: bool = False
    """Whether it takes requests with a `user`. Otherwise each user needs a link of its own."""


class LaunchedCommand(RawProcess, Protocol):
    status: Outcome[int]
    ran_alone: bool
    """False once another command has run at the same time."""


class Link(Protocol):
    """A launcher running as one user, for as long as the connection to it lasts."""

    failed_a_call: bool
    ended: asyncio.Event

    @property
    def error(self) -> SandlineError | None:
        """Set once the link is unusable, to the reason."""

    @property
    def heard_at(self) -> float:
        """Roughly when the sandbox last answered, as wall-clock time."""

    async def ready(self) -> LinkInfo:
        """Wait until the launcher has started, or raise the reason why it could not."""

    async def spawn(self, request: SpawnRequest, directory: str) -> LaunchedCommand: ...

    async def stop_all(self) -> None:
        """Kill every process that commands started."""

    async def close(self) -> None:
        """Have the sandbox clean up, and raise if that cannot be confirmed."""

    async def abandon(self) -> None:
        """Drop the connection without a goodbye. The sandbox treats that as a lost client."""
