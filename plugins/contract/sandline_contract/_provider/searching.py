"""Finding and replacing values in JSON of unknown shape."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

Path = tuple[str | int, ...]


def walk(value: Any) -> Iterator[tuple[Path, Any]]:
    """Yield `value` and all that it holds, in the order of the document."""
    waiting: list[tuple[Path, Any]] = [((), value)]
    while waiting:
        path, part = waiting.pop()
        yield path, part
        if isinstance(part, dict | list):
            items = part.items() if isinstance(part, dict) else enumerate(part)
            waiting += reversed([((*path, key), inner) for key, inner in items])


def at(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def key_of(path: Path) -> str:
    return next((key for key in reversed(path) if isinstance(key, str)), "")


def strings(value: Any) -> list[tuple[Path, str]]:
    return [(path, inner) for path, inner in walk(value) if isinstance(inner, str)]


def leaves(value: Any) -> list[Any]:
    return [inner for _, inner in walk(value) if not isinstance(inner, dict | list)]


def find(value: Any, wanted: Any) -> list[Path]:
    """Where `wanted` is. Text may be a part of a longer text. An API may put JSON in a string."""
    found = []
    for path, inner in walk(value):
        if isinstance(inner, str) and isinstance(wanted, str) and wanted in inner:
            found += [path] * inner.count(wanted)
        elif inner == wanted:
            found.append(path)
        elif isinstance(inner, str) and inner.startswith(("{", "[")):
            with suppress(ValueError):
                found += [path] * len(find(json.loads(inner), wanted))
    return found


def rewrite(value: Any, change: Callable[[str, Any], Any], key: str = "") -> Any:
    """Return a copy in which `change(key, part)` has replaced each part, innermost first."""
    if isinstance(value, dict):
        value = {name: rewrite(inner, change, name) for name, inner in value.items()}
    elif isinstance(value, list):
        value = [rewrite(inner, change, key) for inner in value]
    return change(key, value)


def assert_in_order(request: Any, wanted: Sequence[Any]) -> None:
    """Check that the request holds each value once, and in order if they share a list."""
    ranks = {path: rank for rank, (path, _) in enumerate(walk(request))}
    latest: dict[Path, int] = {}
    for value in wanted:
        paths = find(request, value)
        count = len(paths)
        assert count == 1, f"{brief(value)} is in the request {count} times: {brief(request)}"
        indexes = [n for n, key in enumerate(paths[0]) if isinstance(key, int)]
        outer_list = paths[0][: indexes[0]] if indexes else paths[0]
        is_in_order = latest.get(outer_list, 0) <= ranks[paths[0]]
        assert is_in_order, f"{brief(value)} is out of order in the request: {brief(request)}"
        latest[outer_list] = ranks[paths[0]]


def brief(value: Any) -> str:
    """A repr for a report, in which long texts are shortened."""

    def shorten(key: str, part: Any) -> Any:
        is_long = isinstance(part, str) and len(part) > 80
        return f"{part[:30]}…({len(part)} characters)…{part[-20:]}" if is_long else part

    return repr(rewrite(value, shorten))[:700]
