"""Reassembles tool-call arguments that Vertex streams as fragments, each with a JSON path."""

import json
import re
from typing import Any

from sandline.plugin import GrowingText
from sandline_gemini._json import Json

_SEGMENT = re.compile(
    r"""\.(?P<name>[^.\[]+)|\[(?P<index>[0-9]+)\]"""
    r"""|\['(?P<single>(?:[^'\\]|\\.)*)'\]|\[(?P<double>"(?:[^"\\]|\\.)*")\]"""
)


class PartialArgs:
    def __init__(self) -> None:
        self._unfinished: dict[tuple[str | int, ...], GrowingText] = {}
        self._broken = False

    @property
    def complete(self) -> bool:
        return not self._broken and not self._unfinished

    def add(self, arguments: Any, fragment: Json) -> None:
        try:
            path = _parse(fragment["jsonPath"])
            value = fragment.get("numberValue", fragment.get("boolValue"))
            if "stringValue" in fragment or path in self._unfinished:
                if not isinstance(piece := fragment.get("stringValue", ""), str):
                    raise TypeError("a piece of a string is not text")
                value = GrowingText.join(self._unfinished.pop(path, None), piece)
                if fragment.get("willContinue"):
                    self._unfinished[path] = value
            _put(arguments, path, value)
        except (LookupError, TypeError, ValueError):
            self._broken = True


def _parse(text: str) -> tuple[str | int, ...]:
    segments = list(_SEGMENT.finditer(text))
    if not segments or "$" + "".join(segment[0] for segment in segments) != text:
        raise ValueError("not a JSON path")
    return tuple(map(_key, segments))


def _key(segment: re.Match[str]) -> str | int:
    if segment["index"]:
        return int(segment["index"])
    if segment["single"] is not None:
        swapped = {"\\'": "'", '"': '\\"'}
        inner = re.sub(r'\\.|"', lambda found: swapped.get(found[0], found[0]), segment["single"])
        return str(json.loads(f'"{inner}"'))
    return str(json.loads(segment["double"]) if segment["double"] else segment["name"])


def _put(node: Any, path: tuple[Any, ...], value: object) -> None:
    for key, following in zip(path, (*path[1:], None), strict=True):
        if not isinstance(node, list if isinstance(key, int) else dict):
            raise TypeError("the path does not fit the earlier pieces")
        empty: object = [] if isinstance(following, int) else {}
        if isinstance(node, dict):
            node.setdefault(key, empty)
        elif key == len(node):
            node.append(empty)
        if following is None:
            node[key] = value
        node = node[key]
