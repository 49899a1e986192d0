"""Translates Sandline's errors into pydantic-ai's.

Tools commonly show the model an `OSError`, and any `WorkspaceError` other than
`WorkspaceUnavailableError`. So every failure that the model did not cause becomes that one.
"""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic_ai.workspaces import (
    WorkspaceError,
    WorkspaceOutputLimitError,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
)

import sandline

MAX_BYTES = 64 << 20


class InvalidArgument(WorkspaceError, ValueError):
    """An argument that the model can correct, such as a command that is too long."""


def text(output: bytes) -> str:
    return output.decode(errors="replace")


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except sandline.CommandTimeout as error:
        raise WorkspaceTimeoutError(str(error), **_output(error.result)) from error
    except sandline.OutputLimitExceeded as error:
        what = "the command's output" if error.result else "the file"
        raise WorkspaceOutputLimitError(
            f"{what} is larger than {MAX_BYTES >> 20} MiB", limit=MAX_BYTES, **_output(error.result)
        ) from error
    except sandline.InvalidRequest as error:
        raise InvalidArgument(str(error)) from error
    except sandline.SandlineError as error:
        # EIO is a failed disk or transfer, which says nothing about the path.
        if isinstance(error, sandline.FileError) and error.errno != errno.EIO:
            raise
        raise WorkspaceUnavailableError(str(error)) from error


def _output(result: sandline.CommandResult | None) -> dict[str, str]:
    return {"stdout": text(result.stdout), "stderr": text(result.stderr)} if result else {}
