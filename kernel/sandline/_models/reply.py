"""From the bytes of an HTTP reply to a step, or to a failure that may be worth a retry."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from sandline._core.model_requests import RequestFailed
from sandline._core.model_values import AgentStep
from sandline._models.json_fields import as_count, as_list, as_object

_NO_PAYLOAD = (b":", b"event:", b"id:", b"retry:")
_QUOTED = 300
_EVENT_END = re.compile(rb"\n\r?\n|\r\r")
_LINE_END = re.compile(rb"\n")
_JSON_LINES = re.compile(rb'\s*\{ ?"')


class RawReply:
    """Collects the raw bytes of one reply. An SDK's parser would drop what it does not expect.

    The reply may be JSON, a JSON array, newline-delimited JSON or server-sent events, regardless of
    which was requested. `normalize` receives the list of decoded chunks. An HTTP error, or a piece
    that is not JSON, appears in that list as `{"error": {...}}`. `statuses` maps an error's code or
    type to the HTTP status that it stands for. `on_chunk` is called with each event or line of a
    stream as soon as it is complete, but not with the items of an array.
    """

    def __init__(
        self,
        normalize: Callable[[list[Any]], AgentStep],
        statuses: Mapping[str, int] | None = None,
        *,
        on_chunk: Callable[[dict[str, Any]], object] | None = None,
    ) -> None:
        self._normalize = normalize
        self._statuses = statuses or {}
        self._on_chunk = on_chunk
        self._body = bytearray()
        self._announced = 0

    def feed(self, data: bytes) -> None:
        unsearched = max(self._announced, len(self._body) - 2)
        self._body += data
        if not self._on_chunk:
            return
        boundary = _LINE_END if _JSON_LINES.match(self._body) else _EVENT_END
        for end in [found.end() for found in boundary.finditer(self._body, unsearched)]:
            event, self._announced = bytes(self._body[self._announced : end]), end
            for chunk in decode(event):
                self._on_chunk(as_object(chunk))

    def finish(self, status: int = 200, headers: Mapping[str, str] | None = None) -> AgentStep:
        """Return the step for a complete reply, or raise `RequestFailed` if it holds an error."""
        chunks = decode(bytes(self._body)) if status < 300 else [self._refusal(status)]
        step = self._normalize(chunks)
        if status >= 300 and not step.error:
            step = AgentStep(stop_reason="error", error=f"the provider answered HTTP {status}")
        for chunk in map(as_object, chunks):
            if step.error and (found := _error_in(chunk)):
                error = as_object(found)
                delay = _asked_delay(error, headers or {})
                raise RequestFailed(step, self._real_status(status, error), delay)
        return step

    def broken(self, cause: BaseException) -> RequestFailed:
        """Return the error to raise for a broken connection. It keeps the partial reply."""
        so_far = self._normalize(decode(bytes(self._body)))
        if so_far.stop_reason in ("malformed_tool_call", "blocked"):
            return RequestFailed(so_far)
        cause = cause.__cause__ or cause  # an SDK's wrapper says no more than "Connection error"
        why = f"the connection to the provider failed ({type(cause).__name__}: {cause})"
        kept = so_far.model_dump(include={"text", "reasoning", "usage", "finish_reason", "model"})
        return RequestFailed(AgentStep(stop_reason="error", error=why, **kept))

    def _refusal(self, status: int) -> dict[str, Any]:
        text = self._body.decode(errors="replace").strip()
        body = as_object(next(iter(decode(bytes(self._body))), None))
        problem = (body.get("error") or body) if text.startswith(("{", "[", "data:")) else {}
        fields = problem if isinstance(problem, dict) else {"message": problem}
        given = {name: value for name, value in fields.items() if value}
        return {"error": {"code": status, "status": status, "message": text[:_QUOTED]} | given}

    def _real_status(self, status: int, error: dict[str, Any]) -> int:
        """The effective status. An error can come with 200, and 429 can mean no credit."""
        if status < 300 or status == 429:
            for word in (str(error.get("code")), str(error.get("type"))):
                if word in self._statuses:
                    return self._statuses[word]
        code = as_count(error.get("code")) or 0
        return code if status < 300 and 400 <= code < 600 else status


def _error_in(chunk: dict[str, Any]) -> object:
    """An error is in the chunk, is in the response that the chunk holds, or is the chunk."""
    nested = chunk.get("error") or as_object(chunk.get("response")).get("error")
    return nested or (chunk if chunk.get("type") == "error" else None)


def _asked_delay(error: dict[str, Any], headers: Mapping[str, str]) -> str | None:
    for detail in as_list(error.get("details")):  # google.rpc.RetryInfo, which proxies pass on
        if delay := as_object(detail).get("retryDelay"):
            return str(delay).removesuffix("s")
    if milliseconds := headers.get("retry-after-ms"):
        return f"{milliseconds}e-3"
    return headers.get("retry-after")


def decode(body: bytes) -> list[Any]:
    """Decode a JSON body, lines of JSON or server-sent events into a list of chunks."""
    body = body.removeprefix(b"\xef\xbb\xbf").strip()
    if _is_json_lines(body):
        return [_loads(line) for line in body.splitlines() if line.strip()]
    if body.startswith((b"{", b"[")):
        whole = _loads(body)
        return whole if isinstance(whole, list) else [whole]
    return list(_events(body))


def _is_json_lines(body: bytes) -> bool:
    first, _, rest = body.partition(b"\n")
    try:
        return bool(rest) and isinstance(json.loads(first), dict)
    except (ValueError, RecursionError):
        return False


def _events(body: bytes) -> Iterator[Any]:
    lines: list[bytes] = []
    name = b""
    for line in (*body.splitlines(), b""):
        if line.startswith(b"event:"):
            name = line[6:].strip()
        if line.startswith(b"error:"):  # a field of llama.cpp's own
            name, line = b"error", line[6:]
        if line and not line.startswith(_NO_PAYLOAD):
            lines.append(line.removeprefix(b"data:"))  # Gemini sends an error with no prefix
        elif not line:
            if (data := b"\n".join(lines).strip()) not in (b"", b"[DONE]"):
                chunk = _loads(data)
                is_bare_error = name == b"error" and not as_object(chunk).get("error")
                yield {"error": chunk or "no detail"} if is_bare_error else chunk
            lines, name = [], b""


def _loads(data: bytes) -> Any:
    try:
        return json.loads(data.decode())
    except (ValueError, RecursionError):
        quoted = data[:_QUOTED].decode(errors="replace")
        return {"error": {"message": f"its reply is not JSON: {quoted!r}"}}
