"""Parses a reply of the Responses API. A stream's last event holds the whole response."""

from typing import Any

from sandline import AgentStep, StopReason, Usage
from sandline.plugin import CallDraft, StepDraft, as_count, as_list, as_object, as_text
from sandline_openai._message import Json
from sandline_openai._reasons import ERROR_CODES

_STATUSES: dict[str, StopReason] = {
    "completed": "done",
    **dict.fromkeys(["incomplete", "failed", "cancelled", "queued", "in_progress"], "error"),
}
_INCOMPLETE: dict[str, StopReason] = {
    "max_output_tokens": "length",
    "max_messages": "length",
    "reasoning_deadline_exceeded": "length",
    "content_filter": "blocked",
    "steered": "error",
}
_ENDS = ("response.completed", "response.incomplete", "response.failed")
# These wait for an answer from the client, and a step has no way to carry them.
_UNANSWERABLE = (
    "apply_patch_call",
    "computer_call",
    "custom_tool_call",
    "local_shell_call",
    "mcp_approval_request",
)


def is_response(chunks: list[Any]) -> bool:
    return any(
        chunk.get("object") == "response"
        or "output" in chunk
        or as_text(chunk.get("type")).partition(".")[0] in ("response", "error")
        for chunk in map(as_object, chunks)
        if "choices" not in chunk and not (chunk.get("type") == "error" and "error" in chunk)
    )


def streamed_text(event: Json) -> str:
    return as_text(event.get("delta")) if event.get("type") == "response.output_text.delta" else ""


def normalize(chunks: list[Any], *, limit: int | None = None) -> AgentStep:
    """Build a step. `limit` is the request's limit on output tokens, if known."""
    draft = StepDraft()
    response: Json = {}
    done: list[object] = []
    pieces: list[str] = []
    for event in draft.objects(chunks):
        kind = event.get("type")
        inner = as_object(event.get("response")) if kind else event
        draft.model = as_text(inner.get("model")) or draft.model
        if error := event.get("error") or inner.get("error") or (kind == "error" and event):
            draft.note_error(error, ERROR_CODES)
        if kind in (None, *_ENDS) and inner.get("status"):
            response = inner
            if kind not in (None, "response.completed") and inner["status"] == "completed":
                draft.fail(f"the stream ended with {kind}")
        elif kind == "response.output_item.done":
            done.append(event.get("item"))
        pieces.append(streamed_text(event))

    # Some servers leave the items out of the last event.
    items = list(map(as_object, as_list(response.get("output")) or done))
    if response:
        _read_items(draft, items)
        _finish(draft, response, items)
    else:
        draft.text = pieces
    draft.usage = _usage(as_object(response.get("usage")))
    if limit and (draft.usage.output_tokens or 0) >= limit and response["status"] == "completed":
        draft.finish("completed", {"completed": "length"})  # llama.cpp does not mark a cut reply
    draft.service_tier = as_text(response.get("service_tier"))
    draft.turn = _replayable(items) or None
    return draft.build()


def _read_items(draft: StepDraft, items: list[Json]) -> None:
    has_answer = any(_is_answer(item) for item in items)
    for item in items:
        parts = list(map(as_object, as_list(item.get("content"))))
        match item.get("type"):
            case "reasoning":
                parts = parts or list(map(as_object, as_list(item.get("summary"))))
                _add_thought(draft, "\n\n".join(as_text(part.get("text")) for part in parts))
            case "message":
                text = "".join(as_text(part.get("text")) for part in parts)
                if has_answer and not _is_answer(item):
                    _add_thought(draft, text)
                else:
                    draft.text.append(text)
                for part in parts:
                    entries = map(as_object, as_list(part.get("logprobs")))
                    draft.logprobs += [entry.get("logprob") for entry in entries]
                    if part.get("type") == "refusal":
                        draft.fail(f"the model refused: {as_text(part.get('refusal'))}", "blocked")
            case "function_call":
                name, call_id, arguments = map(item.get, ("name", "call_id", "arguments"))
                draft.calls.append(CallDraft(name, call_id, arguments, _is_complete(item)))
            case "image_generation_call":
                draft.has_media |= bool(item.get("result"))
            case kind if kind in _UNANSWERABLE:
                draft.fail(f"the reply holds a {kind}; offer only functions and server-side tools")


def _add_thought(draft: StepDraft, text: str) -> None:
    if text:
        draft.reasoning += ["\n\n", text] if draft.reasoning else [text]


def _is_answer(item: Json) -> bool:
    return item.get("type") == "message" and item.get("phase") != "commentary"


def _is_complete(item: Json) -> bool:
    return item.get("status") in (None, "completed")


def _finish(draft: StepDraft, response: Json, items: list[Json]) -> None:
    status = str(response["status"])
    reason = as_text(as_object(response.get("incomplete_details")).get("reason"))
    if status == "incomplete" and reason:
        draft.finish(reason, _INCOMPLETE)
        return
    only_comments = any(draft.text) and not draft.calls and not any(map(_is_answer, items))
    draft.finish(status, _STATUSES | ({"completed": "paused"} if only_comments else {}))
    if not all(_is_complete(item) for item in items if item.get("type") == "message"):
        draft.resume()


def _replayable(items: list[Json]) -> list[Json]:
    """The items in the form that the API takes back when it has stored nothing."""
    kept = list(items)
    while kept and kept[-1].get("type") == "reasoning":  # it is refused with nothing after it
        kept.pop()

    def is_bare(item: Json) -> bool:
        return item.get("type") == "reasoning" and not item.get("encrypted_content")

    if not any(map(is_bare, kept)):
        return kept
    # The API would look such reasoning up, by its own id or by that of an item that follows it.
    return [
        {name: v for name, v in item.items() if name != "id" or item.get("encrypted_content")}
        for item in kept
        if not is_bare(item) or item.get("content")
    ]


def _usage(tokens: Json) -> Usage:
    sent, generated = as_count(tokens.get("input_tokens")), as_count(tokens.get("output_tokens"))
    if not sent and not generated:
        return Usage()
    inputs = as_object(tokens.get("input_tokens_details"))
    outputs = as_object(tokens.get("output_tokens_details"))
    return Usage(
        input_tokens=sent,
        cached_tokens=as_count(inputs.get("cached_tokens")),
        cache_write_tokens=as_count(inputs.get("cache_write_tokens")),
        output_tokens=generated,
        reasoning_tokens=as_count(outputs.get("reasoning_tokens")),
    )
