"""Why a call failed, as the launcher tells the client."""

from __future__ import annotations

import errno
import os

from .protocol import pack


class Failure(Exception):
    """`kind` selects the client's error. See `_error` in ../call.py."""

    def __init__(self, kind: str, reason: str = "", code: int = 0, path: str = "") -> None:
        super().__init__(reason)
        # Errno numbers differ between systems, so the name travels.
        self.payload = pack(
            kind, errno.errorcode.get(code, "EIO"), *map(os.fsencode, (reason, path))
        )


def file_failure(error: OSError, path: str = "") -> Failure:
    """The launcher's own wording of an error is passed on. The system's is left to the client."""
    code = error.errno or errno.EIO
    reason = "" if error.strerror == os.strerror(code) else error.strerror or ""
    return Failure("file", reason, code, path)
