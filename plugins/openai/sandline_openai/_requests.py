"""Converts a conversation to the request format of chat completions."""

import base64
import json
from collections.abc import Sequence
from contextlib import suppress

from sandline import (
    AgentStep,
    Image,
    Message,
    SystemMessage,
    ToolCall,
    ToolResult,
    ToolSpec,
    UserMessage,
)
from sandline.plugin import ModelRequest, as_list, as_object
from sandline_openai._endpoint import is_azure
from sandline_openai._message import Json
from sandline_openai._options import OpenAIOptions

MODES = ("auto", "none", "required")


def request_body(
    request: ModelRequest[OpenAIOptions],
    messages: Sequence[Message],
    tools: Sequence[ToolSpec],
    tool_choice: str | None = None,
    stream: bool = False,
) -> Json:
    options = request.options
    # OpenAI's newer models reject max_tokens, and some other servers ignore max_completion_tokens.
    is_openai = not request.endpoint or is_azure(request.base_url or "")
    named = {"type": "function", "function": {"name": tool_choice}}
    streams = options.extra_body.get("stream", stream)
    body = {
        "messages": _messages(messages),
        "tools": [{"type": "function", "function": tool.model_dump()} for tool in tools],
        "tool_choice": tool_choice if tool_choice in (None, *MODES) else named,
        "max_completion_tokens" if is_openai else "max_tokens": options.max_output_tokens,
        "temperature": options.temperature,
        "reasoning_effort": options.reasoning_effort,
        "logprobs": options.logprobs or None,
        "return_token_ids": options.token_ids or None,
        "stream": stream or None,
        "stream_options": {"include_usage": True} if streams else None,
    }
    return with_extras(body, options)


def with_extras(body: Json, options: OpenAIOptions) -> Json:
    tools = body["tools"] + as_list(options.extra_body.get("tools"))
    merged = body | options.extra_body | {"tools": tools or None}
    return {name: value for name, value in merged.items() if value is not None}


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{base64.b64encode(image.data).decode()}"


def result_text(result: ToolResult) -> str:
    """Neither API has a flag for an error."""
    return f"Error: {result.text}" if result.is_error else result.text


def arguments_text(call: ToolCall, given: object) -> str:
    """The arguments as the server sent them, unless they were missing or had to be mended."""
    with suppress(ValueError):
        if isinstance(given, str) and json.loads(given) == call.arguments:
            return given
    return json.dumps(call.arguments, ensure_ascii=False)


def _messages(messages: Sequence[Message]) -> list[Json]:
    sent: list[Json] = []
    shown: list[Json] = []
    for message, following in zip(messages, [*messages[1:], None], strict=True):
        sent.append(_message(message))
        # A tool's message holds only text, so its images follow the last result of the step.
        if isinstance(message, ToolResult) and message.images:
            shown += _parts(f"From the result of the tool call {message.call_id}:", message.images)
        if shown and not isinstance(following, ToolResult):
            sent.append({"role": "user", "content": shown})
            shown = []
    return sent


def _message(message: Message) -> Json:
    match message:
        case AgentStep():
            return _turn(message)
        case ToolResult():
            text = result_text(message)
            return {"role": "tool", "tool_call_id": message.call_id, "content": text}
        case UserMessage() if message.images:
            return {"role": "user", "content": _parts(message.text, message.images)}
    role = "system" if isinstance(message, SystemMessage) else "user"
    return {"role": role, "content": message.text}


def _parts(text: str, images: Sequence[Image]) -> list[Json]:
    parts: list[Json] = [{"type": "text", "text": text}] if text else []
    return parts + [{"type": "image_url", "image_url": {"url": data_url(i)}} for i in images]


def _turn(step: AgentStep) -> Json:
    turn = as_object(step.turn) or {"role": "assistant", "content": step.text or None}
    if not step.tool_calls:
        return turn
    given = as_list(turn.get("tool_calls")) or [{}] * len(step.tool_calls)
    return turn | {"tool_calls": list(map(_call, step.tool_calls, given))}


def _call(call: ToolCall, given: Json) -> Json:
    """Return the call as the server sent it, with the id and arguments that the step has."""
    arguments = arguments_text(call, as_object(given.get("function")).get("arguments"))
    function = {"name": call.name, "arguments": arguments}
    return given | {"id": call.id, "type": "function", "function": function}
