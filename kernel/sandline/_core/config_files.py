"""Reading a file that the user named, which may by mistake be far larger than memory."""

import os

from sandline._core.errors import InvalidRequest

_LIMIT_MIB = 64


def read_config_file(path: str | os.PathLike[str]) -> bytes:
    """Read a whole file of settings. One that is over 64 MiB raises `InvalidRequest`."""
    with open(path, "rb") as file:
        content = file.read((_LIMIT_MIB << 20) + 1)
    if len(content) > _LIMIT_MIB << 20:
        raise InvalidRequest(
            f"{os.fspath(path)!r} is over {_LIMIT_MIB} MiB, too large for a file of settings; "
            "check the name"
        )
    return content
