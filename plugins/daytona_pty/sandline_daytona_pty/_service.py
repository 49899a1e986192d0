"""Code shared by the adapters for Daytona's two API versions, v0 and v2."""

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
_MESSAGE_SIZE = 32 << 10  # the daemon drops a connection that sends more than 64 KiB at once
_V0_QUOTA = re.compile(r"Total \w+ limit exceeded")  # a plain 400 with no error code


class NotDeleted(ConnectionLost):
    """A sandbox that we created may still exist."""


class Saver(Protocol):
    """Saves the files of one sandbox."""

    async def start(self, keep: bool) -> str:
        """Return the new snapshot's name."""

    async def finish(self, name: str) -> dict[str, object]:
        """Wait until the snapshot is ready, and return the options that make a copy."""

    async def delete(self, name: str) -> None: ...


class Remote(Protocol):
    """A Daytona sandbox, as the adapter for either API version presents it."""

    terminals_to_remove: set[str]
    """The names of terminals that we requested and whose removal is not yet confirmed."""
    saver: Saver | None
    """Set if we created the sandbox, and know enough of its settings to make copies."""

    def open_terminal(self) -> AbstractAsyncContextManager[Terminal]: ...

    async def remove_terminal(self, name: str) -> None: ...

    def require_running(self) -> None: ...

    async def state(self) -> str:
        """Ask Daytona for the sandbox's state."""

    async def keep_awake(self) -> float:
        """Postpone the automatic stop or pause. Return the seconds until the next call is due."""


def new_name() -> str:
    return f"sandline-{secrets.token_hex(8)}"


def messages(data: bytes) -> Iterator[bytes]:
    return (data[start : start + _MESSAGE_SIZE] for start in range(0, len(data), _MESSAGE_SIZE))


def not_running(name: str, state: object) -> ConnectFailed:
    return ConnectFailed(f"the Daytona sandbox {name!r} is {state}, not running; start it first")


def describe(error: Exception) -> str:
    """Return the error as one line without control characters, since the server may control it."""
    text = " ".join(str(error).split()) or "no answer in time"
    if len(text) > 400:  # a build's log ends with what went wrong
        text = f"{text[:100]} ... {text[-295:]}"
    return "".join(character for character in text if character.isprintable())


@contextmanager
def connecting(action: str) -> Iterator[None]:
    """Turn the SDK's errors into `ConnectFailed`. `action` completes "could not ..."."""
    try:
        yield
    except (daytona.DaytonaError, TimeoutError) as error:
        raise ConnectFailed(f"could not {action}: {_advice(error)} ({describe(error)})") from error


@contextmanager
def checking_limits() -> Iterator[None]:
    """Turn Daytona's rejection of `cpus` or `memory` into `InvalidRequest`.

    They cannot be checked in advance, because only the service knows the allowed range.
    """
    try:
        yield
    except daytona.DaytonaBadRequestError as error:
        if not re.search(r"(?i)\b(cpu|cores|memory)(\b|_m)", str(error)) or _is_quota(error):
            raise
        raise InvalidRequest(
            f"Daytona cannot give a sandbox these limits; change cpus or memory ({describe(error)})"
        ) from error


@contextmanager
def as_connection_lost() -> Iterator[None]:
    try:
        yield
    except daytona.DaytonaError as error:
        raise ConnectionLost(describe(error)) from error


async def release(request: Awaitable[object]) -> bool:
    """Await a request that removes a terminal, and return whether the terminal is gone."""
    try:
        await asyncio.wait_for(request, RELEASE_SECONDS)
    except daytona.DaytonaNotFoundError:
        pass
    except (daytona.DaytonaError, TimeoutError) as error:
        logger.debug("could not remove a Daytona terminal: %s", describe(error))
        return False
    return True


async def remove_leftover_terminals(remote: Remote) -> None:
    """Try again to remove the terminals that may still exist.

    A terminal whose connection broke before the hand-off has no lease, so it never exits by itself.
    """
    await asyncio.gather(
        *(release(remote.remove_terminal(name)) for name in remote.terminals_to_remove)
    )


async def delete_created(name: str, request: Awaitable[object], seconds: float = 0) -> None:
    """Delete a sandbox that we created. A failure raises, because the sandbox costs money."""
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
