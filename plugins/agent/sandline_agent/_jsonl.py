"""Reads a JSONL file a line at a time, so that a wrong file is refused before it fills memory."""

import io
import json
import os
from collections.abc import Iterator

from pydantic import TypeAdapter, ValidationError

from sandline import InvalidRequest
from sandline.plugin import MemorySize

_VARIABLE = "SANDLINE_MAX_LINE"
_MIB = 1 << 20


def numbered_lines(
    path: str | os.PathLike[str], *, errors: str = "surrogateescape", newline: str | None = "\n"
) -> Iterator[tuple[int, bytes]]:
    """Yield each line's number, and its bytes in UTF-8. Only the last line can lack a newline.

    The file may be in any of JSON's encodings: a copy made by a Windows shell is UTF-16. `errors`
    and `newline` are as for `open`.
    """
    limit, number, line = _limit(), 1, bytearray()
    with open(path, "rb") as file:
        start = file.peek(4)[:4]
        encoding = json.detect_encoding(start) if any(start) else "utf-8"
        with io.TextIOWrapper(file, encoding, errors, newline) as text:
            try:
                while piece := text.readline(_MIB):
                    line += piece.encode(errors="surrogateescape")
                    if len(line) - piece.endswith("\n") > limit:
                        raise InvalidRequest(
                            f"{path}: line {number} is over {limit / _MIB:g} MiB; check that this "
                            f"is the right file, or raise {_VARIABLE}"
                        )
                    if piece.endswith("\n"):
                        yield number, bytes(line)
                        number, line = number + 1, bytearray()
            except UnicodeError:
                raise InvalidRequest(f"{path} is not valid {encoding}; save it as UTF-8") from None
    if line:
        yield number, bytes(line)


def _limit() -> int:
    if not (setting := os.environ.get(_VARIABLE)):
        return 256 * _MIB
    try:
        return int(TypeAdapter(MemorySize).validate_python(setting))
    except ValidationError:
        raise InvalidRequest(f"{_VARIABLE} must be a size, such as 1G") from None
