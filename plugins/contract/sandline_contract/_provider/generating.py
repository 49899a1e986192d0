"""Generated data, and copies of a provider's samples that hold it."""

import json
import random
from collections import defaultdict
from typing import Any

from sandline import Image, ToolSpec
from sandline_contract._data import random_bytes, suggestive_text
from sandline_contract._provider.scenarios import CALLS, TEXT
from sandline_contract._provider.searching import Path, at, key_of, rewrite, strings

LONG_INPUT, LONG_OUTPUT = 1_200_000, 270_000
HIDDEN = 'the suite cannot find {"city": "Paris"} in the sample "calls"'
_AWKWARD = "e\u0301 é ﬁ 😀\u2028\x85\u00a0\u200b \"'\\n\\ {0} %s &amp;\r\n\t\x1b"
_PARIS = CALLS[0][1]
IMAGE_HEADS = {"png": b"\x89PNG\r\n\x1a\n", "jpeg": b"\xff\xd8\xff", "gif": b"GIF89a"}
IMAGE_HEADS["webp"] = b"RIFF\0\0\0\0WEBP"


def word(seed: object) -> str:
    return "".join(random.Random(str(seed)).choices("bcdfhklmqrstvwxz", k=12))


def text(seed: object, size: int = 0) -> str:
    """Text that no other seed gives, with white space at both ends."""
    filler = random.Random(str(seed)).randbytes(size // 2).hex(" ", 30)
    return f" \n{word(seed)} {_AWKWARD}{suggestive_text() if size else ''}{filler}. \n"


def arguments(seed: object, size: int = 0) -> dict[str, Any]:
    """Arguments with values that invite tidying. They begin and end with text."""
    odd = {"none": None, "no": False, "zero": 0, "big": 2**63 + 1, "half": -0.5, "digits": "007"}
    empty = {"list": [], "object": {}, "text": "", "json": '{"a": 1}', "camelCase é": [[1, "1"]]}
    return {"city": text(seed, size), **odd, "nested": empty, "last": word(f"last {seed}")}


def tool(seed: int, size: int = 0) -> ToolSpec:
    item = {
        "type": "object",
        "title": word(f"title {seed}"),
        "properties": {
            "snake_case": {"enum": ["é", 0, None], "default": None},
            "camelCase": {"anyOf": [{"type": "integer", "minimum": 0}, {"type": "null"}]},
        },
        "additionalProperties": False,
    }
    properties = {
        "city": {"type": "string", "description": text(f"city {seed}"), "pattern": "^\\S+$"},
        "items": {"type": "array", "items": {"$ref": "#/$defs/item"}, "maxItems": seed + 1},
    }
    return ToolSpec(
        name=f"Get_{word(f'tool {seed}')}-v2",
        description=text(f"description {seed}", size),
        parameters={
            "type": "object",
            "properties": properties,
            "required": ["city"],
            "$defs": {"item": item},
        },
    )


def image(kind: str, seed: int, size: int = 3001) -> Image:
    data = IMAGE_HEADS[kind] + random_bytes(size, seed)
    return Image.model_validate({"data": data, "media_type": f"image/{kind}"})


def replaced(reply: Any, old: str, new: str) -> Any:
    return rewrite(reply, lambda _, part: part.replace(old, new) if isinstance(part, str) else part)


def with_text(reply: Any, ending: str) -> tuple[Any, str]:
    """Return the reply with a new end to its text, and the whole text.

    Only the last character is replaced, because a stream may split the text anywhere else.
    """
    return replaced(reply, TEXT[-1], ending), TEXT[:-1] + ending


def with_arguments(reply: Any, new: dict[str, Any]) -> Any:
    """Give the first call these arguments. Return None if the reply hides where they are."""
    inner = json.dumps(new, ensure_ascii=False).removeprefix('{"city": "').removesuffix('"}')
    return with_city(reply, inner, new)


def with_argument_text(reply: Any, arguments: dict[str, Any], new: str) -> Any:
    def change(key: str, part: Any) -> Any:
        try:
            return new if isinstance(part, str) and json.loads(part) == arguments else part
        except ValueError:
            return part

    return rewrite(reply, change)


def with_city(reply: Any, in_text: str, as_object: Any) -> Any:
    """Replace `Paris` in arguments that are JSON text, and replace arguments that are an object.

    Return None if that would leave a part of the old arguments, as when a stream splits the word.
    """
    pieces = defaultdict(list)
    for path, piece in strings(rewrite(reply, lambda _, part: None if part == _PARIS else part)):
        pieces[key_of(path)].append(piece)
    for group in pieces.values():
        joined = "".join(group)
        if not joined.count("Paris") == joined.count('"Paris"') == sum("Paris" in p for p in group):
            return None
    marked = rewrite(reply, lambda _, part: ... if part == _PARIS else part)
    changed = rewrite(replaced(marked, "Paris", in_text), lambda _, p: as_object if p is ... else p)
    return changed if changed != reply else None


def calls_list(body: Any) -> Path | None:
    """Where the innermost list that holds both calls is."""
    for path in (path for path, piece in strings(body) if "Paris" in piece):
        for depth in reversed(range(len(path))):
            if isinstance(path[depth], int) and "ky" in json.dumps(at(body, path[:depth])):
                return path[:depth]
    return None


def with_many_calls(body: Any, count: int) -> Any:
    """Add calls for the cities `Paris 0`, `Paris 1` and so on. Return None if there is no list."""
    if (path := calls_list(body)) is None:
        return None
    body = json.loads(json.dumps(body))
    calls = at(body, path)
    first = next(call for call in calls if "Paris" in json.dumps(call))

    def renumber(key: str, part: Any) -> Any:
        if key == "index":
            return len(calls)
        return (
            f"{part}x{len(calls)}" if key.lower().endswith("id") and isinstance(part, str) else part
        )

    for number in range(count):
        calls.append(rewrite(replaced(first, "Paris", f"Paris {number}"), renumber))
    return body
