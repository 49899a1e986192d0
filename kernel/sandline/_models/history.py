"""Preparing a conversation to be sent back to a model."""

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
