"""Parses a chat completion, streamed or not."""

from collections.abc import Iterable
from typing import Any

from sandline import AgentStep, Usage
from sandline.plugin import CallDraft, StepDraft, as_count, as_list, as_object, as_text
from sandline_openai._message import REASONING_FIELDS, Json, MessageBuilder, as_parts
from sandline_openai._reasons import ERROR_CODES, meaning_of

_NORMAL = ("done", "tool_calls")


def normalize(chunks: list[Any], *, limit: int | None = None) -> AgentStep:
    """Build a step. `limit` is the request's limit on output tokens, if known."""
    draft, builder = StepDraft(), MessageBuilder()
    tokens: Json = {}
    reason = ""
    choice: Json = {}
    for chunk in draft.objects(chunks):
        draft.model = as_text(chunk.get("model")) or draft.model
        tokens = as_object(chunk.get("usage")) or tokens
        draft.service_tier = as_text(chunk.get("service_tier")) or draft.service_tier
        choice = _first_choice(chunk)
        whole = len(chunks) == 1 or "delta" not in choice  # some send message and delta together
        delta = as_object((whole and choice.get("message")) or choice.get("delta"))
        builder.add(delta, whole=whole)
        _read_tokens(draft, chunk, choice, bool(delta.get("content")))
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
    meaning = meaning_of(reason)
    if not reason and draft.calls and len(chunks) == 1 and "delta" not in choice:
        # Ollama omits the reason. Unlike a stream, a whole body cannot have been cut on the way.
        meaning = meaning_of(as_text(choice.get("native_finish_reason"))) or "tool_calls"
        draft.finish("", {"": meaning})
    spent = as_count(tokens.get("completion_tokens")) or 0
    if limit and spent >= limit and meaning in (_NORMAL if draft.calls else ["tool_calls"]):
        draft.finish(reason, {reason: "length"})  # vLLM repairs truncated arguments, even to {}
    return draft.build()


def streamed_text(chunk: Json) -> str:
    return _answer(as_parts(as_object(_first_choice(chunk).get("delta")).get("content")))


def _first_choice(chunk: Json) -> Json:
    choices = map(as_object, as_list(chunk.get("choices")))
    return next((choice for choice in choices if not choice.get("index")), {})


def _read_tokens(draft: StepDraft, chunk: Json, choice: Json, has_text: bool) -> None:
    """vLLM, SGLang and llama.cpp each put token ids in a different place."""
    entries = list(map(as_object, as_list(as_object(choice.get("logprobs")).get("content"))))
    prompt = as_list(chunk.get("prompt_token_ids") or choice.get("prompt_token_ids"))
    ids = as_list(choice.get("token_ids") or choice.get("response_token_ids"))
    gap = [None] if has_text else []  # makes the kernel discard a list that misses some tokens
    draft.prompt_token_ids = prompt or draft.prompt_token_ids
    draft.token_ids += ids or [entry.get("id") for entry in entries] or gap
    draft.logprobs += [entry.get("logprob") for entry in entries] or gap


def _finish(draft: StepDraft, reason: str, native: str) -> None:
    """Record the finish reason. OpenRouter's own can hide a failure that `native` reports."""
    meaning, native_meaning = meaning_of(reason), meaning_of(native)
    if meaning in (*_NORMAL, "error") and native_meaning not in (None, *_NORMAL):
        meaning = meaning if (meaning, native_meaning) == ("error", "length") else native_meaning
    draft.finish(reason, {reason: meaning} if meaning else {}, native if native != reason else None)


def _read_message(draft: StepDraft, builder: MessageBuilder) -> None:
    message = builder.message
    parts = as_parts(message.get("content"))
    answer = _answer(parts)
    thought = _text_of((each for part in parts for each in as_parts(part.get("thinking"))), "text")
    refusal = as_text(message.pop("refusal", None)) + _text_of(parts, "refusal")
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


def _answer(parts: list[Json]) -> str:
    return _text_of((part for part in parts if part.get("type") in ("text", None)), "text")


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
    sides = {"input": inputs, "output": outputs}
    kinds = {
        f"{side}_{kind}": count
        for side, details in sides.items()
        for kind in ("audio", "image")
        if (count := as_count(details.get(f"{kind}_tokens")))
    }
    return Usage(
        by_kind=kinds or None,
        input_tokens=sent,
        cached_tokens=as_count(inputs.get("cached_tokens", tokens.get("prompt_cache_hit_tokens"))),
        cache_write_tokens=as_count(inputs.get("cache_write_tokens")),
        output_tokens=generated,
        reasoning_tokens=as_count(outputs.get("reasoning_tokens", tokens.get("reasoning_tokens"))),
    )
