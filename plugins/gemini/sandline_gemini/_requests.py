"""Converts a conversation to the request format of each of the two APIs."""

import base64
from collections.abc import Sequence

from sandline import AgentStep, Image, Message, SystemMessage, ToolCall, ToolResult, UserMessage
from sandline.plugin import as_object
from sandline_gemini._json import Json

# Gemini accepts this in place of a signature on a tool call that another model made.
_UNSIGNED = "skip_thought_signature_validator"
_MODES = {"auto": "auto", "none": "none", "required": "any"}


def tool_config(choice: str) -> Json:
    named = {} if choice in _MODES else {"allowedFunctionNames": [choice]}
    return {"functionCallingConfig": {"mode": _MODES.get(choice, "any").upper(), **named}}


def interaction_choice(choice: str) -> str | Json:
    return _MODES.get(choice) or {"allowed_tools": {"mode": "any", "tools": [choice]}}


def system_text(messages: Sequence[Message]) -> str | None:
    return messages[0].text if isinstance(messages[0], SystemMessage) else None


def split_continuation(messages: Sequence[Message]) -> tuple[Sequence[Message], str | None]:
    """Return the messages to send and, if the last reply was paused, its continuation token.

    Gemini continues a paused reply when it receives the original request again with that token.
    """
    last = messages[-1]
    if not _is_paused(last) or not isinstance(last, AgentStep):
        return messages, None
    if not (token := as_object(last.turn).get("continuation")):
        return messages, None
    while _is_paused(messages[-1]):
        messages = messages[:-1]
    return messages, token


def _is_paused(message: Message) -> bool:
    return isinstance(message, AgentStep) and message.stop_reason == "paused"


def contents(messages: Sequence[Message]) -> list[Json]:
    """Build generateContent's `contents`. A turn's calls share one entry, as do their results."""
    turns: list[Json] = []
    calls: list[Json] = []
    parts: list[Json]
    previous: Message | None = None
    for message in messages:
        match message:
            case UserMessage():
                role, parts = "user", [{"text": message.text}] if _has_text(message) else []
                parts += map(_inline, message.images)
            case AgentStep():
                role, parts = "model", _parts(message)
                calls = [as_object(p["functionCall"]) for p in parts if "functionCall" in p]
            case ToolResult():
                role, parts = "user", [_response(calls.pop(0), message)]
            case _:
                continue
        if type(message) is type(previous):
            turns[-1]["parts"] += parts
        else:
            turns.append({"role": role, "parts": list(parts)})
        previous = message
    return turns


def _parts(step: AgentStep) -> list[Json]:
    if "parts" in as_object(step.turn):
        made = iter(step.tool_calls)
        return [
            part | {"functionCall": _own_call(part["functionCall"], next(made))}
            if "functionCall" in part
            else part
            for part in step.turn["parts"]
        ]
    calls: list[Json] = [
        {"functionCall": {"name": call.name, "args": call.arguments}} for call in step.tool_calls
    ]
    if calls:
        calls[0]["thoughtSignature"] = _UNSIGNED
    return [{"text": step.text}, *calls] if step.text else calls


def _own_call(given: Json, call: ToolCall) -> Json:
    """The call as Gemini sent it, except for an id or arguments that the kernel has changed."""
    checked = {"id": call.id, "args": call.arguments}
    return given | {name: value for name, value in checked.items() if given.get(name)}


def _has_text(message: UserMessage | ToolResult) -> bool:
    return bool(message.text or not message.images)


def _encoded(image: Image) -> str:
    return base64.b64encode(image.data).decode()


def _inline(image: Image) -> Json:
    return {"inlineData": {"mimeType": image.media_type, "data": _encoded(image)}}


def _response(call: Json, result: ToolResult) -> Json:
    named = {field: call[field] for field in ("id", "name") if call.get(field)}
    outcome = {"error" if result.is_error else "output": result.text}
    images = {"parts": list(map(_inline, result.images))} if result.images else {}
    return {"functionResponse": named | {"response": outcome} | images}


def steps(messages: Sequence[Message]) -> list[Json]:
    """Build the Interactions `input`. The server stores nothing, so it includes every step."""
    sent: list[Json] = []
    names: dict[str, str] = {}
    for message in messages:
        match message:
            case UserMessage():
                sent.append({"type": "user_input", "content": _items(message)})
            case AgentStep():
                names = {call.id: call.name for call in message.tool_calls}
                sent += _steps(message)
            case ToolResult():
                sent.append(
                    {
                        "type": "function_result",
                        "call_id": message.call_id,
                        "name": names[message.call_id],
                        "result": _items(message) if message.images else message.text,
                        "is_error": message.is_error,
                    }
                )
    return sent


def _steps(step: AgentStep) -> list[Json]:
    if "steps" in as_object(step.turn):
        checked = ({"id": call.id, "arguments": call.arguments} for call in step.tool_calls)
        return [
            own | next(checked) if own.get("type") == "function_call" else own
            for own in step.turn["steps"]
        ]
    calls: list[Json] = [{"type": "function_call", **call.model_dump()} for call in step.tool_calls]
    return [{"type": "model_output", "content": _text(step.text)}, *calls] if step.text else calls


def _items(message: UserMessage | ToolResult) -> list[Json]:
    images = [
        {"type": "image", "mime_type": image.media_type, "data": _encoded(image)}
        for image in message.images
    ]
    return [*(_text(message.text) if _has_text(message) else []), *images]


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}]
