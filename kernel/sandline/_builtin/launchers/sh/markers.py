"""Separating a worker's markers from its command's output. This module does no I/O.

A marker is a short message, such as the exit status, that the worker writes into the command's own
stdout or stderr. That keeps it in order with the output.
"""

import secrets
from typing import NamedTuple

from sandline._core.errors import IntegrityError

_LEAD = b"\xf5"
_LONGEST_BODY = 16


class Marker(NamedTuple):
    kind: str
    number: int


def new_nonce() -> str:
    """Upper case, so that no terminal setting can alter it."""
    return secrets.token_hex(10).upper()


class Scanner:
    """Splits a stream at markers: the lead byte, the nonce, a letter, digits and a semicolon."""

    def __init__(self, nonce: str) -> None:
        self._opening = _LEAD + nonce.encode()
        self._held = b""

    @property
    def undecided(self) -> bool:
        """True if the last bytes are held back because they might be the start of a marker."""
        return bool(self._held)

    def feed(self, chunk: bytes) -> list[bytes | Marker]:
        data = self._held + chunk
        events: list[bytes | Marker] = []
        position = 0
        while (start := data.find(self._opening, position)) >= 0:
            body = start + len(self._opening)
            end = data.find(b";", body, body + _LONGEST_BODY)
            if end < 0 and len(data) < body + _LONGEST_BODY:
                break
            events += [data[position:start], _parse(data[body : max(end, body)])]
            position = end + 1
        else:
            start = data.rfind(_LEAD, max(position, len(data) - len(self._opening)))
            if start < 0 or not self._opening.startswith(data[start:]):
                start = len(data)
        events.append(data[position:start])
        self._held = data[start:]
        return [event for event in events if event]


def _parse(body: bytes) -> Marker:
    kind, digits = body[:1], body[1:] or b"0"
    if not (kind.isupper() and digits.isdigit()):
        raise IntegrityError("the connection delivered a damaged marker, so it is dropping bytes")
    return Marker(kind.decode(), int(digits))
