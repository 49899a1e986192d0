"""Converts a conversation to the request format of the Responses API."""

from collections.abc import Sequence

from sandline import AgentStep, Image, Message, SystemMessage, ToolResult, ToolSpec, UserMessage
from sandline.plugin import ModelRequest, as_list
from sandline_openai._message import Json
from sandline_openai._options import OpenAIOptions
from sandline_openai._requests import MODES, arguments_text, data_url, result_text, with_extras


def request_body(
    request: ModelRequest[OpenAIOptions],
    messages: Sequence[Message],
    tools: Sequence[ToolSpec],
    tool_choice: str | None = None,
    stream: bool = False,
) -> Json:
    options = request.options
    named = {"type": "function", "name": tool_choice}
    body = {
        "instructions": messages[0].text if isinstance(messages[0], SystemMessage) else None,
        "input": [item for message in messages for item in _items(message)],
        # Strict mode would make every optional parameter a required one.
        "tools": [{"type": "function", **tool.model_dump(), "strict": False} for tool in tools],
        "tool_choice": tool_choice if tool_choice in (None, *MODES) else named,
        "max_output_tokens": options.max_output_tokens,
        "temperature": options.temperature,
        "reasoning": {"effort": options.reasoning_effort} if options.reasoning_effort else None,
        "store": False,
        "include": ["reasoning.encrypted_content"]
        + (["message.output_text.logprobs"] if options.logprobs else []),
        "stream": stream or None,
    }
    return with_extras(body, options)


def _items(message: Message) -> list[Json]:
    match message:
        case UserMessage():
            return [{"role": "user", "content": _content(message.text, message.images)}]
        case ToolResult():
            output = _content(result_text(message), message.images)
            return [{"type": "function_call_output", "call_id": message.call_id, "output": output}]
        case AgentStep():
            return _turn(message)
    return []


def _content(text: str, images: Sequence[Image]) -> str | list[Json]:
    if not images:
        return text
    parts = [{"type": "input_text", "text": text}] if text else []
    return parts + [
        {"type": "input_image", "image_url": data_url(image), "detail": "auto"} for image in images
    ]


def _turn(step: AgentStep) -> list[Json]:
    items: list[Json] = as_list(step.turn) or [
        *([{"type": "message", "role": "assistant", "content": step.text}] if step.text else []),
        *({"type": "function_call", "name": call.name} for call in step.tool_calls),
    ]
    calls = iter(step.tool_calls)
    sent = []
    for item in items:
        if item.get("type") == "function_call":
            call = next(calls)
            arguments = arguments_text(call, item.get("arguments"))
            item = item | {"call_id": call.id, "arguments": arguments}
        sent.append(item)
    return sent
