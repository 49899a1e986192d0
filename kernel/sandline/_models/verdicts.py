"""Corrections that the kernel makes to the stop reason of any provider's step."""

import re

from sandline._core.model_requests import ModelOptions
from sandline._core.model_values import AgentStep
from sandline._models.json_fields import as_count
from sandline._models.markup import ends_in_call, leaked_call

_OVERFLOW = re.compile(
    r"""
    context.(?:length|window).exceeded | exceed.context.size
    | (?:prompt|input)\ (?:is\ )?too\ long
    | max(?:imum)?\ (?:context|prompt|model)\ (?:length|size|window)
    | (?:exceed|(?:longer|greater|larger)\ than).{0,40}context\ (?:length|limit|size|window)
    | input\ token\ count.{0,60}exceed
    | (?:input|prompt|token).{0,80}maximum\ allowed\ (?:input\ )?length
    | reduce\ the\ length\ of\ the\ messages
    """,
    re.IGNORECASE | re.VERBOSE,
)
_THROTTLED = re.compile(
    r"error \([^()]{0,80}\b429\b|\brate.?limit|tokens (?:per|a) (?:min|hour|day)|\bTP[MD]\b",
    re.IGNORECASE,
)


def with_overflow(step: AgentStep, status: int | None = None) -> AgentStep:
    """Recognise the error of a prompt that does not fit. Few servers have a code for it."""
    why = step.error or ""
    if step.stop_reason != "error" or status == 429 or _THROTTLED.search(why):
        return step
    if not _OVERFLOW.search(why):
        return step
    return step.model_copy(update={"stop_reason": "context_overflow"})


def with_leaked_call(step: AgentStep, options: ModelOptions) -> AgentStep:
    """Recognise a tool call that came as text. This is for a request that offered tools."""
    if step.stop_reason == "done":
        markup = leaked_call(step.text) or ends_in_call(step.reasoning)
    else:
        markup = leaked_call(step.reasoning) if step.stop_reason == "empty" else None
    if not markup:
        return step
    extra = options.extra_body
    limit = as_count(extra.get("max_completion_tokens", extra.get("max_tokens")))
    limit = limit or options.max_output_tokens
    if limit and (step.usage.output_tokens or 0) >= limit:
        return step.model_copy(update={"stop_reason": "length", "error": None})
    why = (
        f"the model made a malformed tool call ({step.finish_reason}): the server returned the "
        f"call as text ({markup}); check its tool-call parser"
    )
    return step.model_copy(
        update={"stop_reason": "malformed_tool_call", "error": why, "turn": None}
    )
