"""Redacts and truncates a tool's output before the model sees it."""

from dataclasses import dataclass

from sandline.plugin import Secrets


@dataclass(frozen=True)
class Output:
    limit: int
    secrets: Secrets

    def fit(self, data: bytes, *, dropped: int = 0, limit: int | None = None) -> str:
        """Decode `data` and redact keys. If it is too long, replace its middle with a byte count.

        `dropped` is the number of bytes that are already missing from the middle of `data`.
        """
        limit = self.limit if limit is None else limit
        redacted = self.secrets.redact(data.decode(errors="surrogateescape"))
        data = redacted.encode(errors="surrogateescape")
        if len(data) <= limit and not dropped:
            return _text(data)
        half = min(limit, len(data)) // 2
        head, tail = _boundary(data, half, -1), _boundary(data, len(data) - half, 1)
        gap = f"\n[... {tail - head + dropped:,} bytes cut ...]\n"
        return _text(data[:head]) + gap + _text(data[tail:])


def _boundary(data: bytes, at: int, direction: int) -> int:
    """The nearest offset that splits no UTF-8 character."""
    for _ in range(3):
        if 0 < at < len(data) and data[at] & 0xC0 == 0x80:
            at += direction
    return at


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")
