"""Parses a chat completion, streamed or not."""

import re
from collections.abc import Iterable
from typing import Any

from sandline import AgentStep, Usage
from sandline.plugin import CallDraft, StepDraft, as_count, as_list, as_object, as_text
from sandline_openai._message import REASONING_FIELDS, Json, MessageBuilder, as_parts
from sandline_openai._reasons import ERROR_CODES, meaning_of

_THINK = re.compile(r"\s*<think>(.*?)(?:</think>\s*|\Z)", re.DOTALL)
# The markup with which chat templates start a tool call. An ordinary answer may mention such
# markup, so it only counts if the text after it also looks like a call.
_CALL_MARKUP = re.compile(
    r"""
    ^[ \t]*(?P<fence>`{3,}+|~{3,}+).*?(?:^[ \t]*(?P=fence)|\Z)  # code, matched only to skip it
    | ``[^`\n]*`` | `[^`\n]*`
    | (?P<starts_line>^)?(?P<markup>
        <tool_call> | <function=[\w.-]+> | \[TOOL_CALLS\] | <\|python_tag\|>
        | <[|\uff5c]tool[_\u2581]calls?(?:_section)?[_\u2581]begin[|\uff5c]>
    )
    (?=
        \s*(?:\[?\{|<[^/]|\Z)  # JSON, a further tag or the end
        | \n?\w[\w.:-]*\n?[<{(\[] | </function>  # a name and its arguments, or none
        | (?(starts_line)\n|(?!))  # anything, if the markup is alone on its line
    )
    """,
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
_NORMAL = ("done", "tool_calls")


def normalize(chunks: list[Any], *, limit: int | None = None, has_tools: bool = False) -> AgentStep:
    """Build a step. `limit` (of output tokens) and `has_tools` describe the request, if known."""
    draft, builder = StepDraft(), MessageBuilder()
    tokens: Json = {}
    reason = ""
    for chunk in draft.objects(chunks):
        draft.model = as_text(chunk.get("model")) or draft.model
        tokens = as_object(chunk.get("usage")) or tokens
        choices = map(as_object, as_list(chunk.get("choices")))
        choice = next((choice for choice in choices if not choice.get("index")), {})
        whole = len(chunks) == 1 or "delta" not in choice  # some send message and delta together
        delta = as_object((whole and choice.get("message")) or choice.get("delta"))
        builder.add(delta, whole=whole)
        if delta.get("content") or delta.get("tool_calls"):
            draft.resume()
        for error in (chunk.get("error"), choice.get("error")):
            if error:
                draft.note_error(error, ERROR_CODES)
        if chunk.get("object") == "error":  # older vLLM and SGLang
            draft.note_error(chunk, ERROR_CODES)
        if choice.get("finish_reason"):
            reason = str(choice["finish_reason"])
            _finish(draft, reason, as_text(choice.get("native_finish_reason")))

    _read_message(draft, builder)
    draft.usage = _usage(tokens)
    if reason and meaning_of(reason) in _NORMAL:
        spent = as_count(tokens.get("completion_tokens")) or 0
        leaked = has_tools and not draft.calls and _leaked_markup("".join(draft.text))
        if (
            limit
            and spent >= limit
            and (draft.calls or leaked or meaning_of(reason) == "tool_calls")
        ):
            draft.finish(reason, {reason: "length"})  # vLLM repairs truncated arguments, even to {}
        elif leaked:
            why = f"the server returned the call as text ({leaked}); check its tool-call parser"
            draft.finish(reason, {reason: "malformed_tool_call"}, why)
    return draft.build()


def _finish(draft: StepDraft, reason: str, native: str) -> None:
    """Record the finish reason. OpenRouter's own can hide a failure that `native` reports."""
    meaning, native_meaning = meaning_of(reason), meaning_of(native)
    if meaning in (*_NORMAL, "error") and native_meaning not in (None, *_NORMAL):
        meaning = meaning if (meaning, native_meaning) == ("error", "length") else native_meaning
    draft.finish(reason, {reason: meaning} if meaning else {}, native if native != reason else None)


def _read_message(draft: StepDraft, builder: MessageBuilder) -> None:
    message = builder.message
    parts = as_parts(message.get("content"))
    answer = _text_of((part for part in parts if part.get("type") in ("text", None)), "text")
    thought = _text_of((each for part in parts for each in as_parts(part.get("thinking"))), "text")
    refusal = as_text(message.pop("refusal", None)) + _text_of(parts, "refusal")
    if tagged := _THINK.match(answer):
        answer, thought = answer[tagged.end() :], thought + tagged[1].strip()
    details = as_parts(message.get("reasoning_details"))
    copies = [as_text(message.get(name)) for name in REASONING_FIELDS]
    copies.append("".join(as_text(part.get("text") or part.get("summary")) for part in details))
    draft.text.append(answer)
    draft.reasoning += [next(filter(None, copies), ""), thought]
    draft.has_media = bool(message.get("audio") or message.get("images"))
    if refusal:
        draft.fail(f"the model refused: {refusal}", "blocked")

    for call in builder.calls:
        function = call["function"]
        draft.calls.append(CallDraft(function["name"], call["id"], function["arguments"]))
    message.pop("annotations", None)  # valid in a reply, but not in a request
    if answer or builder.calls:
        draft.turn = {"content": None, **message, "role": "assistant"}
        draft.turn |= {"tool_calls": builder.calls} if builder.calls else {}


def _text_of(parts: Iterable[Json], field: str) -> str:
    return "".join(as_text(part.get(field)) for part in parts)


def _leaked_markup(text: str) -> str | None:
    return next((found["markup"] for found in _CALL_MARKUP.finditer(text) if found["markup"]), None)


def _usage(tokens: Json) -> Usage:
    sent, generated, total = (
        as_count(tokens.get(f"{name}_tokens")) for name in ("prompt", "completion", "total")
    )
    if not sent and not generated:  # proxies fill in zeros when they do not know
        return Usage()
    if sent and generated is not None and total:
        # Gemini and xAI count reasoning tokens only in the total.
        generated = max(generated, total - sent)
    inputs = as_object(tokens.get("prompt_tokens_details"))
    outputs = as_object(tokens.get("completion_tokens_details"))
    return Usage(
        input_tokens=sent,
        cached_tokens=as_count(inputs.get("cached_tokens", tokens.get("prompt_cache_hit_tokens"))),
        cache_write_tokens=as_count(inputs.get("cache_write_tokens")),
        output_tokens=generated,
        reasoning_tokens=as_count(outputs.get("reasoning_tokens", tokens.get("reasoning_tokens"))),
    )
