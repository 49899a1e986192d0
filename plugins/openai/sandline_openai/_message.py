"""Builds the assistant's message from deltas. A message that was not streamed is one delta."""

import copy
from typing import Any

from sandline.plugin import GrowingText, as_list, as_object, as_text

Json = dict[str, Any]
REASONING_FIELDS = ("reasoning_content", "reasoning")
_CONCATENATED_FIELDS = ("content", "refusal", "reasoning_details", *REASONING_FIELDS)
_Text = str | GrowingText


class MessageBuilder:
    def __init__(self) -> None:
        self.message: Json = {}
        self.calls: list[Json] = []
        self._by_index: dict[str, Json] = {}

    def add(self, delta: Json, *, whole: bool) -> None:
        for name, value in copy.deepcopy(delta).items():
            if name == "tool_calls" and value:
                pieces = value if isinstance(value, list) else [None]
                for position, piece in enumerate(map(as_object, pieces)):
                    is_new = whole or (position > 0 and piece.get("index") is None)
                    self._add_call(piece, is_new)
            elif name == "function_call" and value:  # the older form of tool_calls
                self._add_call({"function": value}, whole)
            elif value and name in _CONCATENATED_FIELDS:
                self.message[name] = _joined(self.message.get(name), value)
            elif value:
                self.message[name] = value
            elif value == "" and name in REASONING_FIELDS:  # DeepSeek needs it back even if empty
                self.message.setdefault(name, value)

    def _add_call(self, piece: Json, is_new: bool) -> None:
        index = piece.pop("index", None)
        call = self._by_index.get(str(index))
        if call is None or is_new or _starts_another(call, piece):
            call = {"id": None, "type": "function", "function": {"name": "", "arguments": ""}}
            self.calls.append(call)
        self._by_index[str(index)] = self._by_index[str(None)] = call
        given, function = as_object(piece.pop("function", None)), call["function"]
        piece["id"] = call["id"] or piece.get("id")
        call |= {name: value for name, value in piece.items() if value}
        if given.get("name") != function["name"]:  # some servers repeat it in each piece
            function["name"] = GrowingText.join(function["name"], as_text(given.get("name")))
        if (arguments := given.get("arguments")) is not None:
            so_far = function["arguments"]
            if isinstance(so_far, _Text) and isinstance(arguments, str):
                function["arguments"] = GrowingText.join(so_far, arguments)
            elif arguments != "":  # keep both in a list, so the call is rejected as malformed
                function["arguments"] = [so_far, arguments] if so_far else arguments


def _starts_another(call: Json, piece: Json) -> bool:
    """Whether `piece` starts a new tool call instead of continuing `call`.

    Some servers give every call the same index or no index, and some omit the id too.
    """
    begun, function = call["function"], as_object(piece.get("function"))
    if not (begun["name"] and function.get("name")):
        return False
    if call["id"] and piece.get("id"):
        return bool(piece["id"] != call["id"] or function["name"] != begun["name"])
    if function["name"] != begun["name"]:
        return bool(begun["arguments"])
    opens = str(function.get("arguments")).lstrip().startswith("{")
    return not call["id"] and opens and _ends_with_brace(begun["arguments"])


def _ends_with_brace(arguments: object) -> bool:
    if not isinstance(arguments, GrowingText):
        return isinstance(arguments, dict)
    return next(filter(None, map(str.rstrip, reversed(arguments.pieces))), "").endswith("}")


class _Parts(list[Json]):
    """A list that `as_parts` has already checked."""


def _joined(before: Any, piece: Any) -> Any:
    """Append a delta to a field: either text, or typed parts whose text may span several deltas."""
    if before is None:
        return piece
    if isinstance(before, _Text) and isinstance(piece, str):
        return GrowingText.join(before, piece)
    parts = before if isinstance(before, _Parts) else _Parts(as_parts(before))
    for part in as_parts(piece):
        last = parts[-1] if parts else {}
        text_fields = part.keys() & {"text", "summary", "thinking"}
        same = all(last.get(name) == part.get(name) for name in ("type", "index"))
        if parts and same and not last.get("signature") and (text_fields or part.get("signature")):
            more = {name: _joined(last.get(name), part[name] or "") for name in text_fields}
            last |= {name: value for name, value in part.items() if value} | more
        else:
            parts.append(part)
    return parts


def as_parts(content: object) -> list[Json]:
    if isinstance(content, _Text):
        return [{"type": "text", "text": content}] if content else []
    return [as_object(part) for part in as_list(content)]
