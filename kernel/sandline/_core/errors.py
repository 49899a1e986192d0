"""Every error that Sandline raises.

SandlineError
├── CommandFailed, CommandTimeout, OutputLimitExceeded    the command ran; see `.result`
├── OutputDropped                                         part of a job's output was not kept
├── InvalidRequest, Unsupported, PluginError              nothing ran; fix the call or the install
├── ConnectFailed                                         nothing ran; safe to try again
├── ConnectionLost, IntegrityError                        the outcome is unknown
├── SandboxClosed, StdinClosed, StreamConsumed            the object can no longer be used
├── SessionClosed                                         a session's shell has ended
└── FileError                                             also the matching OSError
"""

from __future__ import annotations

import errno
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # pydantic is slow to import
    from sandline._core.values import CommandResult


class SandlineError(Exception):
    """The root of every error that Sandline raises."""


class _CommandError(SandlineError):
    def __init__(self, message: str, result: CommandResult) -> None:
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.result)


class CommandFailed(_CommandError):
    """A command run with `check=True` exited with a status other than 0."""


class CommandTimeout(_CommandError):
    """A command timed out and was killed. If `run` raised this, `result` has its output so far."""


class OutputLimitExceeded(SandlineError):
    """The output passed the call's size limit. If `run` raised this, `result` has what fitted."""

    def __init__(self, message: str, result: CommandResult | None = None) -> None:
        super().__init__(message)
        self.result = result


class OutputDropped(SandlineError):
    """A job did not keep `size` bytes of a stream, from `offset`. Read again for the rest."""

    partial: bytes = b""
    """The bytes just before the gap, which the call that raised this had already collected."""

    def __init__(self, message: str, offset: int = 0, size: int = 0) -> None:
        super().__init__(message)
        self.offset = offset
        self.size = size


class InvalidRequest(SandlineError, ValueError):
    """A target, option or argument cannot be used as given."""


class Unsupported(SandlineError):
    """The sandbox or the provider lacks the capability that the call needs."""


class PluginError(SandlineError):
    """A plugin is missing, ambiguous or broken."""


class ConnectFailed(SandlineError):
    """The sandbox could not be reached, so the call did nothing."""


class ConnectionLost(SandlineError):
    """The connection broke during the call. The call may or may not have taken effect.

    If `run` raised this, the attributes hold the output so far, as those of a `CommandResult` do.
    """

    stdout: bytes = b""
    stderr: bytes = b""
    stdout_dropped: int = 0
    stderr_dropped: int = 0


class IntegrityError(SandlineError):
    """Bytes were lost or changed in transit."""


class SandboxClosed(SandlineError):
    """The sandbox was closed before or during the call."""


class SessionClosed(SandlineError):
    """A session's shell has ended. The sandbox is still usable, and can start another."""


class StdinClosed(SandlineError):
    """The command takes no more input: it has exited, or its stdin was closed."""


class StreamConsumed(SandlineError):
    """The output being read was discarded, by `wait()` or by leaving `spawn()`."""


class FileError(SandlineError, OSError):
    """A path could not be used. Catch it as `FileNotFoundError`, `PermissionError` and so on."""


class FileNotFound(FileError, FileNotFoundError): ...


class PermissionDenied(FileError, PermissionError): ...


class IsADirectory(FileError, IsADirectoryError): ...


class NotADirectory(FileError, NotADirectoryError): ...


_FILE_ERRORS: dict[int, type[FileError]] = {
    errno.ENOENT: FileNotFound,
    errno.EACCES: PermissionDenied,
    errno.EPERM: PermissionDenied,
    errno.EISDIR: IsADirectory,
    errno.ENOTDIR: NotADirectory,
}


def survivors() -> SandlineError:
    return SandlineError(
        "some processes survived SIGKILL: they belong to another user or are stuck in the "
        "kernel; kill them as a user with the right to"
    )


def no_such_job(name: str) -> InvalidRequest:
    return InvalidRequest(
        f"this account has no job {name!r} there; it may have expired, or its machine may have "
        "restarted; `sandline jobs` lists the others"
    )


def job_lost(name: str) -> ConnectionLost:
    return ConnectionLost(
        f"the outcome of the job {name} is unknown, because its supervisor was killed or its "
        "machine restarted; it may still be running, so remove it before you start it again"
    )


def file_error(code: int, path: str, reason: str | None = None) -> FileError:
    """Build the `FileError` that is also the built-in `OSError` for the errno `code`."""
    return _FILE_ERRORS.get(code, FileError)(code, reason or os.strerror(code), path)


def not_atomic(code: int, path: str) -> FileError:
    explanation = (
        "Cannot be renamed into place with its owner kept; atomic=False (--no-atomic) allows "
        "overwriting it where it lies"
    )
    return file_error(code, path, explanation)


def too_large(path: str) -> OutputLimitExceeded:
    return OutputLimitExceeded(f"{path!r} is larger than limit=; raise it, or use download()")
