"""Reading a chat completion, whole or streamed."""

import re
from typing import Any

from sandline import AgentStep, Usage
from sandline.plugin import CallDraft, StepDraft, as_count, as_list, as_object, as_text
from sandline_openai._message import REASONING_FIELDS, Assembly, Json, as_parts
from sandline_openai._reasons import ERROR_CODES, meaning_of

_THINK = re.compile(r"\s*<think>(.*?)(?:</think>\s*|\Z)", re.DOTALL)
# How chat templates open a call. An answer may mention that too, so what follows has to fit.
_CALL_MARKUP = re.compile(
    r"""
    ^[ \t]*(?P<fence>`{3,}+|~{3,}+).*?(?:^[ \t]*(?P=fence)|\Z)  # code, matched to be passed over
    | ``[^`\n]*`` | `[^`\n]*`
    | (?P<starts_line>^)?(?P<markup>
        <tool_call> | <function=[\w.-]+> | \[TOOL_CALLS\] | <\|python_tag\|>
        | <[|\uff5c]tool[_\u2581]calls?(?:_section)?[_\u2581]begin[|\uff5c]>
    )
    (?=
        \s*(?:\[?\{|<[^/]|\Z)  # JSON, a further tag or the end
        | \n?\w[\w.:-]*\n?[<{(\[] | </function>  # a name and its arguments, or none
        | (?(starts_line)\n|(?!))  # anything, below a line of its own
    )
    """,
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
_NORMAL = ("done", "tool_calls")


def normalize(chunks: list[Any], *, limit: int | None = None, has_tools: bool = False) -> AgentStep:
    """`limit` and `has_tools` are what only the request knows."""
    draft, assembly = StepDraft(), Assembly()
    tokens: Json = {}
    word = ""
    for chunk in draft.objects(chunks):
        draft.model = as_text(chunk.get("model")) or draft.model
        tokens = as_object(chunk.get("usage")) or tokens
        choices = map(as_object, as_list(chunk.get("choices")))
        choice = next((choice for choice in choices if not choice.get("index")), {})
        whole = len(chunks) == 1 or "delta" not in choice  # some servers send both, always
        delta = as_object((whole and choice.get("message")) or choice.get("delta"))
        assembly.add(delta, whole=whole)
        if delta.get("content") or delta.get("tool_calls"):
            draft.resume()
        for error in (chunk.get("error"), choice.get("error")):
            if error:
                draft.note_error(error, ERROR_CODES)
        if chunk.get("object") == "error":  # older vLLM and SGLang
            draft.note_error(chunk, ERROR_CODES)
        if choice.get("finish_reason"):
            word = str(choice["finish_reason"])
            _finish(draft, word, as_text(choice.get("native_finish_reason")))

    _read_message(draft, assembly)
    draft.usage = _usage(tokens)
    if word and meaning_of(word) in _NORMAL:
        spent = as_count(tokens.get("completion_tokens")) or 0
        leaked = has_tools and not draft.calls and _leaked_markup("".join(draft.text))
        if limit and spent >= limit and (draft.calls or leaked or meaning_of(word) == "tool_calls"):
            draft.finish(word, {word: "length"})  # vLLM mends cut arguments, down to {}
        elif leaked:
            why = f"the server left it in the text as {leaked}; check its tool-call parser"
            draft.finish(word, {word: "malformed_tool_call"}, why)
    return draft.build()


def _finish(draft: StepDraft, word: str, native: str) -> None:
    """OpenRouter's own word can hide what the vendor's `native` one says."""
    meaning, truth = meaning_of(word), meaning_of(native)
    if meaning in (*_NORMAL, "error") and truth not in (None, *_NORMAL):
        meaning = meaning if (meaning, truth) == ("error", "length") else truth
    draft.finish(word, {word: meaning} if meaning else {}, native if native != word else None)


def _read_message(draft: StepDraft, assembly: Assembly) -> None:
    message = assembly.message
    said, thought, refusal = "", "", as_text(message.pop("refusal", None))
    for part in as_parts(message.get("content")):
        said += as_text(part.get("text")) if part.get("type") in ("text", None) else ""
        thought += "".join(as_text(inner.get("text")) for inner in as_parts(part.get("thinking")))
        refusal += as_text(part.get("refusal"))
    if tagged := _THINK.match(said):
        said, thought = said[tagged.end() :], thought + tagged[1].strip()
    details = as_parts(message.get("reasoning_details"))
    copies = [as_text(message.get(name)) for name in REASONING_FIELDS]
    copies.append("".join(as_text(part.get("text") or part.get("summary")) for part in details))
    draft.text.append(said)
    draft.reasoning += [next(filter(None, copies), ""), thought]
    draft.has_media = bool(message.get("audio") or message.get("images"))
    if refusal:
        draft.fail(f"the model refused: {refusal}", "blocked")

    for call in assembly.calls:
        function = call["function"]
        draft.calls.append(CallDraft(function["name"], call["id"], function["arguments"]))
    message.pop("annotations", None)  # only a reply may have these
    if said or assembly.calls:
        draft.turn = {"content": None, **message, "role": "assistant"}
        draft.turn |= {"tool_calls": assembly.calls} if assembly.calls else {}


def _leaked_markup(text: str) -> str | None:
    return next((found["markup"] for found in _CALL_MARKUP.finditer(text) if found["markup"]), None)


def _usage(tokens: Json) -> Usage:
    sent, made, total = (
        as_count(tokens.get(f"{name}_tokens")) for name in ("prompt", "completion", "total")
    )
    if not sent and not made:  # proxies fill in zeros when they do not know
        return Usage()
    if sent and made is not None and total:
        made = max(made, total - sent)  # Gemini and xAI count reasoning in the total alone
    inputs = as_object(tokens.get("prompt_tokens_details"))
    outputs = as_object(tokens.get("completion_tokens_details"))
    return Usage(
        input_tokens=sent,
        cached_tokens=as_count(inputs.get("cached_tokens", tokens.get("prompt_cache_hit_tokens"))),
        cache_write_tokens=as_count(inputs.get("cache_write_tokens")),
        output_tokens=made,
        reasoning_tokens=as_count(outputs.get("reasoning_tokens", tokens.get("reasoning_tokens"))),
    )
