"""What the two generations of Daytona's API have in common."""

import asyncio
import logging
import re
import secrets
from collections.abc import Awaitable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Protocol

import daytona

from sandline import ConnectFailed, ConnectionLost, InvalidRequest
from sandline_daytona_pty._terminal import Terminal

logger = logging.getLogger("sandline")

HAS_V2 = hasattr(daytona.AsyncDaytona, "v2")
REQUEST_SECONDS = 30
RELEASE_SECONDS = 5
_MESSAGE_SIZE = 32 << 10  # the daemon ends a connection that sends more than 64 KiB at once
_V0_QUOTA = re.compile(r"Total \w+ limit exceeded")  # a plain 400, known only by its words


class NotDeleted(ConnectionLost):
    """A sandbox that we created may still exist."""


class Remote(Protocol):
    """A sandbox, behind one generation's adapter."""

    strays: set[str]
    """The names of terminals that we asked for, and do not know to be gone."""

    def open_terminal(self) -> AbstractAsyncContextManager[Terminal]: ...

    async def remove_terminal(self, name: str) -> None: ...

    def require_running(self) -> None: ...

    async def keep_awake(self) -> float:
        """Put off its stopping or pausing, and return the seconds until that is next due."""


def new_name() -> str:
    return f"sandline-{secrets.token_hex(8)}"


def messages(data: bytes) -> Iterator[bytes]:
    return (data[start : start + _MESSAGE_SIZE] for start in range(0, len(data), _MESSAGE_SIZE))


def not_running(name: str, state: object) -> ConnectFailed:
    return ConnectFailed(f"the Daytona sandbox {name!r} is {state}, not running; start it first")


def describe(error: Exception) -> str:
    """On one line, and inert in a terminal, since the words may be the server's."""
    text = " ".join(str(error).split()) or "no answer in time"
    if len(text) > 400:  # a build's log ends with what went wrong
        text = f"{text[:100]} ... {text[-295:]}"
    return "".join(character for character in text if character.isprintable())


@contextmanager
def connecting(action: str) -> Iterator[None]:
    """Turn the SDK's errors into `ConnectFailed`. `action` reads as in "could not ..."."""
    try:
        yield
    except (daytona.DaytonaError, TimeoutError) as error:
        raise ConnectFailed(f"could not {action}: {_advice(error)} ({describe(error)})") from error


@contextmanager
def checking_limits() -> Iterator[None]:
    """Only the service knows the least and the most that a sandbox may be given."""
    try:
        yield
    except daytona.DaytonaBadRequestError as error:
        if not re.search(r"(?i)\b(cpu|cores|memory)(\b|_m)", str(error)) or _is_quota(error):
            raise
        raise InvalidRequest(
            f"Daytona cannot give a sandbox these limits; change cpus or memory ({describe(error)})"
        ) from error


@contextmanager
def on_the_link() -> Iterator[None]:
    try:
        yield
    except daytona.DaytonaError as error:
        raise ConnectionLost(describe(error)) from error


async def release(request: Awaitable[object]) -> bool:
    """Remove a terminal if Daytona can be reached, and say whether it is gone."""
    try:
        await asyncio.wait_for(request, RELEASE_SECONDS)
    except daytona.DaytonaNotFoundError:
        pass
    except (daytona.DaytonaError, TimeoutError) as error:
        logger.debug("could not remove a Daytona terminal: %s", describe(error))
        return False
    return True


async def remove_strays(remote: Remote) -> None:
    """A terminal whose link broke before its hand-off has no lease, and would stay for ever."""
    await asyncio.gather(*(release(remote.remove_terminal(name)) for name in remote.strays))


async def delete_created(name: str, request: Awaitable[object], seconds: float = 0) -> None:
    """Delete a sandbox that we made. It costs money, so a failure is never passed over."""
    try:
        await asyncio.wait_for(request, max(seconds, 2 * REQUEST_SECONDS))
    except daytona.DaytonaNotFoundError:
        pass
    except (daytona.DaytonaError, TimeoutError) as error:
        raise NotDeleted(
            f"could not delete the Daytona sandbox {name!r}; delete it, or leave it to expire "
            f"({describe(error)})"
        ) from error


def _is_quota(error: Exception) -> bool:
    return getattr(error, "code", None) == "LIMIT_EXCEEDED" or bool(_V0_QUOTA.search(str(error)))


def _advice(error: Exception) -> str:
    code = getattr(error, "code", None)
    if code in ("SANDBOX_NOT_RUNNING", "SANDBOX_WAKING"):
        return "it is not running; start it first"
    if _is_quota(error):
        return "the organization's quota is used up; delete sandboxes or raise the quota"
    if isinstance(error, daytona.DaytonaAuthenticationError):
        return "the API key is missing or was refused; set DAYTONA_API_KEY to a valid one"
    if isinstance(error, daytona.DaytonaNotFoundError):
        return "Daytona does not know it; check the name, and whether it needs ?api=v0 or ?api=v2"
    if isinstance(error, daytona.DaytonaRateLimitError):
        seconds = getattr(error, "retry_after_seconds", None)
        when = f"in {seconds} s" if seconds else "later"
        return f"Daytona's rate limit was reached; try again {when}"
    if code == "OVERLOADED":
        return "Daytona has no capacity at the moment; try again later"
    return "the request to Daytona failed"
