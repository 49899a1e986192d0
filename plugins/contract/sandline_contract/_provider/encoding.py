"""From a sample's decoded JSON to the bytes that a server would send."""

import json
from collections.abc import Sequence
from typing import Any

from sandline.plugin import Samples
from sandline_contract._provider.endpoint import Reply


def whole(body: Any) -> Reply:
    return Reply([_dumps(body)])


def streamed(samples: Samples, chunks: Sequence[Any]) -> Reply:
    """Return a reply that has one piece for each chunk, where the encoding allows that."""
    if callable(samples.encoding):
        return Reply([samples.encoding(chunks)], "application/octet-stream")
    if samples.encoding == "ndjson":
        return Reply([_dumps(chunk) + b"\n" for chunk in chunks], "application/x-ndjson")
    if samples.encoding == "json_array":
        items = [(b",\r\n" if n else b"") + _dumps(chunk) for n, chunk in enumerate(chunks)]
        return Reply([b"[", *items, b"]"])
    assert samples.encoding == "sse", f"the encoding {samples.encoding!r} is unknown"
    return Reply([_event(chunk) for chunk in chunks], "text/event-stream; charset=utf-8")


def _event(chunk: Any) -> bytes:
    if chunk == "[DONE]":
        return b"data: [DONE]\n\n"
    name = isinstance(chunk, dict) and (chunk.get("type") or chunk.get("event_type"))
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + _dumps(chunk) + b"\n\n"


def _dumps(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode()
