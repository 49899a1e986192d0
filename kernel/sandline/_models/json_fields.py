"""Reading JSON in which any field may be missing or of the wrong type."""

from typing import Any

from sandline._models.growing_text import GrowingText


def as_object(value: object) -> dict[str, Any]:
    """Return `value` if it is a dict, or else an empty one."""
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    """Return `value` if it is a list, or else an empty one."""
    return value if isinstance(value, list) else []


def as_text(value: object) -> str:
    """Return the text of a string or a `GrowingText`, or else an empty string."""
    if isinstance(value, GrowingText):
        return str(value)
    return value if isinstance(value, str) else ""


def as_count(value: object) -> int | None:
    """Return `value` if it is an integer of 0 or more, and not a bool. Otherwise return None."""
    return value if type(value) is int and value >= 0 else None
