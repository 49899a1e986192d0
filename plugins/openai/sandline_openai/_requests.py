"""Converts a conversation to the request format of chat completions."""

import json
from collections.abc import Sequence

from sandline import AgentStep, Message, SystemMessage, ToolCall, ToolResult, ToolSpec
from sandline.plugin import ModelRequest, as_list, as_object
from sandline_openai._message import Json
from sandline_openai._options import OpenAIOptions


def request_body(
    request: ModelRequest[OpenAIOptions], messages: Sequence[Message], tools: Sequence[ToolSpec]
) -> Json:
    options = request.options
    # OpenAI's newer models reject max_tokens, and some other servers ignore max_completion_tokens.
    limit = "max_tokens" if request.endpoint else "max_completion_tokens"
    body = {
        "messages": [_message(message) for message in messages],
        "tools": [{"type": "function", "function": tool.model_dump()} for tool in tools] or None,
        limit: options.max_output_tokens,
        "temperature": options.temperature,
        "reasoning_effort": options.reasoning_effort,
        "stream": options.stream or None,
        "stream_options": {"include_usage": True} if options.stream else None,
    }
    return {name: value for name, value in (body | options.extra_body).items() if value is not None}


def _message(message: Message) -> Json:
    match message:
        case AgentStep():
            return _turn(message)
        case ToolResult():  # the API has no flag for an error
            text = f"Error: {message.text}" if message.is_error else message.text
            return {"role": "tool", "tool_call_id": message.call_id, "content": text}
    role = "system" if isinstance(message, SystemMessage) else "user"
    return {"role": role, "content": message.text}


def _turn(step: AgentStep) -> Json:
    turn = as_object(step.turn) or {"role": "assistant", "content": step.text or None}
    if not step.tool_calls:
        return turn
    given = as_list(turn.get("tool_calls")) or [{}] * len(step.tool_calls)
    return turn | {"tool_calls": list(map(_call, step.tool_calls, given))}


def _call(call: ToolCall, given: Json) -> Json:
    """Return the call as the server sent it, adding an id and arguments if they were missing."""
    arguments = as_object(given.get("function")).get("arguments")
    if not arguments or not isinstance(arguments, str):
        arguments = json.dumps(call.arguments, ensure_ascii=False)
    function = {"name": call.name, "arguments": arguments}
    return given | {"id": call.id, "type": "function", "function": function}
