"""Recording one prompt's updates as a trace. Each tool call ends a step."""

import json
from typing import Any

from acp import schema

from sandline import AgentStep, StopReason, ToolCall, ToolResult
from sandline_agent import RunResult, Status, TraceWriter

_Ending = tuple[StopReason, Status, str | None]
_ENDINGS: dict[str, _Ending] = {
    "end_turn": ("done", "completed", None),
    "max_tokens": ("length", "output_limit", "the agent's model reached its output limit"),
    "max_turn_requests": ("length", "step_limit", "the agent reached its limit of requests"),
    "refusal": ("blocked", "error", "the agent refused to go on"),
    "cancelled": ("error", "cancelled", "the turn was cancelled"),
}
_TOOL_NEWS = schema.ToolCallStart | schema.ToolCallProgress | schema.ToolCallUpdate


def text_of(update: Any) -> str:
    """The answer text in a session update, if it has any."""
    is_answer = isinstance(update, schema.AgentMessageChunk)
    return getattr(update.content, "text", "") if is_answer else ""


class Turn:
    def __init__(self, trace: TraceWriter) -> None:
        self._trace = trace
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._names: dict[str, str] = {}
        self._outputs: dict[str, str] = {}
        self._answered: set[str] = set()

    def hear(self, update: Any) -> None:
        if isinstance(update, _TOOL_NEWS):
            self._hear_of_tool(update)
        elif isinstance(update, schema.AgentThoughtChunk):
            self._reasoning.append(getattr(update.content, "text", ""))
        elif text := text_of(update):
            self._text.append(text)

    def _hear_of_tool(self, news: _TOOL_NEWS) -> None:
        call_id = news.tool_call_id
        if call_id not in self._names:
            name = self._names[call_id] = news.name or news.title or news.kind or "tool"
            arguments = news.raw_input if isinstance(news.raw_input, dict) else {}
            call = ToolCall(id=call_id, name=name, arguments=arguments)
            self._step(stop_reason="tool_calls", tool_calls=(call,))
        pieces = [getattr(getattr(c, "content", None), "text", "") for c in news.content or []]
        raw = "" if news.raw_output is None else json.dumps(news.raw_output, ensure_ascii=False)
        self._outputs[call_id] = "".join(pieces) or raw or self._outputs.get(call_id, "")
        if news.status in ("completed", "failed") and call_id not in self._answered:
            self._answered.add(call_id)
            output, failed = self._outputs.pop(call_id), news.status == "failed"
            result = ToolResult(call_id=call_id, text=output, is_error=failed)
            self._trace.tool_result(self._names[call_id], result)

    def _step(self, **fields: Any) -> AgentStep:
        step = AgentStep(text="".join(self._text), reasoning="".join(self._reasoning), **fields)
        self._text, self._reasoning = [], []
        self._trace.step(step)
        return step

    def finish(self, word: object) -> RunResult:
        unknown: _Ending = ("error", "error", f"the stop reason is unknown ({word!r:.100})")
        stop_reason, status, why = _ENDINGS.get(str(word), unknown)
        if stop_reason == "done" and not (self._names or "".join(self._text).strip()):
            stop_reason, status, why = "empty", "error", "the agent said nothing and used no tool"
        step = self._step(
            stop_reason=stop_reason,
            finish_reason=None if word is None else str(word),
            error=None if stop_reason == "length" else why,
        )
        return self._trace.end(status, answer=None if why else step.text, error=why)

    def break_off(self) -> None:
        """Keep what was said in a turn that has no ending of its own."""
        if self._text or self._reasoning:
            self._step(stop_reason="error", error="the turn broke off")
