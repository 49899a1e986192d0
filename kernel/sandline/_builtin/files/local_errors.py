"""Raising errors from the client's own disk as `FileError`, like those from the sandbox."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from sandline._core.errors import SandlineError, file_error


@contextmanager
def local_errors(path: str) -> Iterator[None]:
    try:
        yield
    except SandlineError:
        raise
    except OSError as error:
        name = error.filename2 or error.filename
        named = os.fsdecode(name) if isinstance(name, str | bytes | os.PathLike) else ""
        shown = named if named and ".sandline-" not in named else path
        raise file_error(error.errno or errno.EIO, shown, error.strerror) from error
