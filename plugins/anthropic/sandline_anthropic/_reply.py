"""Parses a Messages API reply. Stream events are first merged into one complete message."""

import copy
import json
from typing import Any

from sandline import AgentStep, StopReason, Usage
from sandline.plugin import CallDraft, GrowingText, StepDraft, as_count, as_list, as_object, as_text

Json = dict[str, Any]

STOP_REASONS: dict[str, StopReason] = {
    "end_turn": "done",
    "stop_sequence": "done",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "paused",
    "refusal": "blocked",
    "schema_enforcement_failed": "malformed_tool_call",
}
_INPUTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


def normalize(chunks: list[Any]) -> AgentStep:
    draft = StepDraft()
    message = _Message(draft)
    for chunk in draft.objects(copy.deepcopy(chunks)):
        message.add(chunk)

    for index, block in message.blocks.items():
        complete = index not in message.open
        arguments = as_text(message.arguments.get(index)) or block.get("input")
        if index in message.arguments:
            block["input"] = _decoded(arguments)
        match block.get("type"):
            case "text":
                draft.text.append(as_text(block.get("text")))
            case "thinking":
                draft.reasoning.append(as_text(block.get("thinking")))
            case "tool_use":  # the server runs the other kinds of call itself
                complete &= arguments is not None
                draft.calls.append(
                    CallDraft(block.get("name"), block.get("id"), arguments, complete)
                )

    reason = str(message.end.get("stop_reason") or "")
    if reason:
        meanings = STOP_REASONS
        if reason == "schema_enforcement_failed" and not draft.calls:
            meanings = {reason: "error"}  # no tool call, so the answer violated its schema
        details = as_object(message.end.get("stop_details"))
        draft.finish(reason, meanings, details.get("explanation") or details.get("category"))
    if message.open and not draft.calls:
        draft.resume()
    truncated = STOP_REASONS.get(reason) == "length"
    draft.turn = [block for block in message.blocks.values() if _is_replayable(block, truncated)]
    draft.usage = _usage(message.tokens)
    draft.service_tier = as_text(message.tokens.get("service_tier"))
    draft.speed = as_text(message.tokens.get("speed"))
    return draft.build()


def streamed_text(event: Json) -> str:
    part = as_object(event.get("delta") or event.get("content_block"))
    return as_text(part.get("text")) if part.get("type") in ("text", "text_delta") else ""


class _Message:
    def __init__(self, draft: StepDraft) -> None:
        self.blocks: dict[str, Json] = {}
        self.arguments: dict[str, GrowingText] = {}
        self.open: set[str] = set()
        self.end: Json = {}
        self.tokens: Json = {}
        self._draft = draft

    def add(self, event: Json) -> None:
        index = str(event.get("index"))
        if event.get("error") or event.get("type") == "error":
            self._draft.note_error(event.get("error") or "")
        match event.get("type"):
            case "message" | None:
                self._begin(event)
                self._note_end(event, event.get("usage"))
            case "message_start":
                self._begin(start := as_object(event.get("message")))
                # This output count is a placeholder. The real one comes in message_delta.
                self.tokens = as_object(start.get("usage")) | {"output_tokens": None}
            case "message_delta":
                self._note_end(as_object(event.get("delta")), event.get("usage"))
            case "content_block_start" if index not in self.blocks and not self.end:
                self.blocks[index] = as_object(event.get("content_block"))
                self.open.add(index)
            case "content_block_delta" if index in self.open and not self.end:
                self._extend(index, as_object(event.get("delta")))
            case "content_block_start" | "content_block_delta":
                self._draft.fail("the stream's events are out of order")
            case "content_block_stop":
                self.open.discard(index)

    def _begin(self, message: Json) -> None:
        if self.blocks and "content" in message:
            self._draft.fail("the stream began a second message")
        self._draft.model = as_text(message.get("model")) or self._draft.model
        for index, block in enumerate(as_list(message.get("content"))):
            self.blocks[str(index)] = as_object(block)

    def _note_end(self, end: Json, usage: object) -> None:
        if end.get("stop_reason") and not self.end:
            self.end = end
        elif end.get("stop_reason") not in (None, self.end.get("stop_reason")):
            self._draft.fail(f"the stream gave a second stop reason ({end['stop_reason']})")
        counts = {name: n for name, n in as_object(usage).items() if n is not None}
        if not any(counts.get(name) for name in _INPUTS):  # proxies fill in zeros
            counts = {name: n for name, n in counts.items() if name not in _INPUTS}
        self.tokens |= counts

    def _extend(self, index: str, delta: Json) -> None:
        block = self.blocks[index]
        match delta.get("type"):
            case "text_delta" | "thinking_delta" | "signature_delta" as kind:
                name = kind.removesuffix("_delta")
                block[name] = GrowingText.join(block.get(name), as_text(delta.get(name)))
            case "input_json_delta":
                piece = as_text(delta.get("partial_json"))
                self.arguments[index] = GrowingText.join(self.arguments.get(index), piece)
            case "citations_delta":
                block["citations"] = as_list(block.get("citations"))
                block["citations"].append(delta.get("citation"))


def _decoded(arguments: object) -> object:
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return None  # a truncated or malformed call, which is never sent back


def _is_replayable(block: Json, truncated: bool) -> bool:
    """Whether the API will accept this block in a later request.

    It rejects blank text, thinking that was truncated before its signature, and an incomplete
    call to a server-side tool.
    """
    if block.get("type") == "text":
        return bool(as_text(block.get("text")).strip())
    return not truncated or bool(block.get("signature")) or block.get("type") == "redacted_thinking"


def _usage(tokens: Json) -> Usage:
    fresh, read, written = (as_count(tokens.get(name)) for name in _INPUTS)
    if not (fresh or read or written or tokens.get("output_tokens")):
        return Usage()
    outputs = as_object(tokens.get("output_tokens_details"))
    for_an_hour = as_count(as_object(tokens.get("cache_creation")).get("ephemeral_1h_input_tokens"))
    return Usage(
        input_tokens=None if fresh is None else fresh + (read or 0) + (written or 0) or None,
        cached_tokens=read,
        cache_write_tokens=written,
        output_tokens=as_count(tokens.get("output_tokens")),
        reasoning_tokens=as_count(outputs.get("thinking_tokens")),
        by_kind={"cache_write_1h": for_an_hour} if for_an_hour else None,
    )
