"""Converts a conversation to the request format of the Messages API."""

import base64
from collections.abc import Sequence

from sandline import AgentStep, Message, SystemMessage, ToolResult, ToolSpec, UserMessage
from sandline.plugin import as_list
from sandline_anthropic._options import AnthropicOptions
from sandline_anthropic._reply import Json


def request_body(
    options: AnthropicOptions,
    messages: Sequence[Message],
    tools: Sequence[ToolSpec],
    tool_choice: str | None = None,
    live: bool = False,
) -> Json:
    declared = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        for tool in tools
    ]
    body = {
        "system": messages[0].text if isinstance(messages[0], SystemMessage) else None,
        "messages": _turns(messages),
        "temperature": options.temperature,
        "thinking": _thinking(options.thinking),
        "output_config": options.effort and {"effort": options.effort},
        "cache_control": {"type": "ephemeral"} if options.cache else None,
        "tool_choice": tool_choice and _choice(tool_choice),
        "stream": options.stream or live or None,
        **options.extra_body,
        "tools": declared + as_list(options.extra_body.get("tools")) or None,  # server-side tools
    }
    return {name: value for name, value in body.items() if value is not None}


def _choice(choice: str) -> Json:
    kind = {"auto": "auto", "none": "none", "required": "any"}.get(choice)
    return {"type": kind} if kind else {"type": "tool", "name": choice}


def _thinking(setting: str | int | None) -> Json | None:
    if isinstance(setting, int):
        return {"type": "enabled", "budget_tokens": setting}
    return {"type": setting} if setting else None


def _turns(messages: Sequence[Message]) -> list[Json]:
    """Build `messages`. A step's tool results share one turn, as do the parts of a paused reply."""
    turns: list[Json] = []
    ids: list[str] = []
    for number, message in enumerate(messages):
        match message:
            case UserMessage():
                role, blocks = "user", _content(message)
            case AgentStep():
                # Another provider's ids may repeat, or hold characters that the API refuses.
                ids = [
                    call.id if message.turn else f"call_{number}_{n}"
                    for n, call in enumerate(message.tool_calls)
                ]
                role, blocks = "assistant", _blocks(message, ids)
            case ToolResult():
                role, blocks = "user", [_result(ids.pop(0), message)]
            case _:
                continue
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    return turns


def _blocks(step: AgentStep, ids: list[str]) -> list[Json]:
    blocks = as_list(step.turn) or [
        *([_text(step.text)] if step.text.strip() else []),
        *({"type": "tool_use", "name": c.name, "input": c.arguments} for c in step.tool_calls),
    ]
    calls = ({"id": i, "input": c.arguments} for i, c in zip(ids, step.tool_calls, strict=True))
    return [b | next(calls) if b.get("type") == "tool_use" else b for b in blocks]


def _result(call_id: str, result: ToolResult) -> Json:
    content = _content(result) if result.images else result.text
    block: Json = {"type": "tool_result", "tool_use_id": call_id, "content": content}
    if result.is_error:  # the API refuses an error with no text
        block |= {"is_error": True, "content": content or "Error"}
    return block


def _content(message: UserMessage | ToolResult) -> list[Json]:
    blocks = [_text(message.text)] if message.text.strip() or not message.images else []
    for image in message.images:
        data = base64.b64encode(image.data).decode()
        source = {"type": "base64", "media_type": image.media_type, "data": data}
        blocks.append({"type": "image", "source": source})
    return blocks


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
