"""Redacts and truncates a tool's output before the model sees it."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

from sandline.plugin import Secrets


@dataclass(frozen=True)
class Output:
    limit: int
    secrets: Secrets

    def fit(self, data: bytes, *, dropped: int = 0, limit: int | None = None) -> str:
        """Decode `data` and redact keys. If it is too long, replace its middle with a byte count.

        The limit holds for the text in UTF-8, with its escapes and that count.
        `dropped` is the number of bytes that are already missing from the middle of `data`.
        """
        limit = self.limit if limit is None else limit
        redacted = self.secrets.redact(data.decode(errors="surrogateescape"))
        data = redacted.encode(errors="surrogateescape")
        if not dropped and shown_size(data, limit + 1) <= limit:
            return _text(data)
        room = max(0, limit - len(_gap(len(data) + dropped))) // 2

        most = min(room, len(data) // 2)
        head = _longest(lambda size: data[: _boundary(data, size, -1)], most, room)
        tail = _longest(lambda size: data[_boundary(data, len(data) - size, 1) :], most, room)
        return _text(head) + _gap(len(data) - len(head) - len(tail) + dropped) + _text(tail)


def shown_size(data: bytes, most: int) -> int:
    """How many bytes `data` takes once its stray bytes are escaped, or `most` if that is less."""
    return most if len(data) >= most else min(most, len(_text(data).encode()))


def _longest(part: Callable[[int], bytes], most: int, room: int) -> bytes:
    """The longest `part(size)`, for a size up to `most`, that is shown in `room` bytes."""
    sizes = range(1, most + 1)
    return part(bisect_right(sizes, room, key=lambda size: shown_size(part(size), room + 1)))


def _gap(size: int) -> str:
    return f"\n[... {size:,} bytes cut ...]\n"


def _boundary(data: bytes, at: int, direction: int) -> int:
    """The nearest offset that splits no UTF-8 character."""
    for _ in range(3):
        if 0 < at < len(data) and data[at] & 0xC0 == 0x80:
            at += direction
    return at


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")
