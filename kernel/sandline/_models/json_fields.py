"""Reading JSON in which any field may be missing or of the wrong type."""

from typing import Any

from sandline._models.growing_text import GrowingText


def as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: object) -> str:
    if isinstance(value, GrowingText):
        return str(value)
    return value if isinstance(value, str) else ""


def as_count(value: object) -> int | None:
    return value if type(value) is int and value >= 0 else None
