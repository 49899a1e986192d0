"""Preparing a conversation to be sent back to a model."""

import hashlib
from collections.abc import Sequence

from sandline._core.errors import InvalidRequest
from sandline._core.model_values import AgentStep, Message, SystemMessage, ToolResult, UserMessage


def replayable(messages: Sequence[Message], provider: str) -> list[Message]:
    """Put `messages` in the form that `Model.step` promises to a provider."""
    if isinstance(messages, str) or not isinstance(messages, Sequence):
        raise InvalidRequest("messages is a list, such as [UserMessage(text='Hello')]")
    system: list[str] = []
    turns: list[tuple[UserMessage | AgentStep, list[ToolResult]]] = []
    for index, message in enumerate(messages):
        match message:
            case SystemMessage():
                system.append(message.text)
            case UserMessage() | AgentStep():
                turns.append((message, []))
            case ToolResult() if turns and isinstance(turns[-1][0], AgentStep):
                turns[-1][1].append(message)
            case ToolResult():
                raise InvalidRequest(f"message {index} is a tool result that follows no step")
            case _:
                raise InvalidRequest(
                    f"message {index} is a {type(message).__name__}; pass a SystemMessage, "
                    "UserMessage, AgentStep or ToolResult"
                )

    kept: list[Message] = []
    for turn, results in turns:
        kept += [turn] if isinstance(turn, UserMessage) else _exchange(turn, results, provider)
    if not kept:
        raise InvalidRequest("there is nothing to send; add a UserMessage")
    return [SystemMessage(text="\n\n".join(system)), *kept] if any(system) else kept


def with_unique_ids(history: list[Message]) -> list[Message]:
    """Rename each call whose id an earlier call has, in a history from `replayable`."""
    used: set[str] = set()
    renamed: list[Message] = []
    ids: list[str] = []
    for message in history:
        if isinstance(message, AgentStep):
            message = with_unused_ids(message, used)
            ids = [call.id for call in reversed(message.tool_calls)]
        elif isinstance(message, ToolResult):
            message = message.model_copy(update={"call_id": ids.pop()})
        renamed.append(message)
    return renamed


def with_unused_ids(step: AgentStep, used: set[str]) -> AgentStep:
    """Rename the calls whose ids are in `used`, and add the step's ids to it."""
    calls = []
    for call in step.tool_calls:
        call_id = call.id
        while call_id in used:
            # Nine letters and digits suit every server. A hash keeps cached prompts valid.
            call_id = "c" + hashlib.sha256(f"{len(used)} {call_id!a}".encode()).hexdigest()[:8]
        used.add(call_id)
        calls.append(call.model_copy(update={"id": call_id}))
    return step.model_copy(update={"tool_calls": tuple(calls)})


def _exchange(step: AgentStep, results: list[ToolResult], provider: str) -> list[Message]:
    asked = [call.id for call in step.tool_calls]
    answered = [result.call_id for result in results]
    if results and sorted(asked) != sorted(answered):
        raise InvalidRequest(
            f"a step's calls {asked} have the results {answered}; give each call one result"
        )
    if step.error:
        return []
    if asked and not results:
        step = AgentStep(stop_reason="done", text=step.text)
    if step.provider != provider:
        step = step.model_copy(update={"turn": None})
    if not (step.turn or step.text or results):
        return []
    return [step, *sorted(results, key=lambda result: asked.index(result.call_id))]
