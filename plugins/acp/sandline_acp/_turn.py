"""Records the session updates for one prompt as a trace. Each tool call ends a step."""

import json
from dataclasses import dataclass, field
from typing import Any

from acp import schema

from sandline import AgentStep, StopReason, ToolCall, ToolResult
from sandline_agent import RunResult, RunStatus, TraceWriter

_Ending = tuple[StopReason, RunStatus, str | None]
_ENDINGS: dict[str, _Ending] = {
    "end_turn": ("done", "completed", None),
    "max_tokens": ("length", "output_limit", "the agent's model reached its output limit"),
    "max_turn_requests": ("length", "step_limit", "the agent reached its limit of requests"),
    "refusal": ("blocked", "error", "the agent refused to continue"),
    "cancelled": ("error", "cancelled", "the turn was cancelled"),
}
_ToolUpdate = schema.ToolCallStart | schema.ToolCallProgress | schema.ToolCallUpdate


def text_of(update: Any) -> str:
    """The answer text in a session update, if it has any."""
    is_answer = isinstance(update, schema.AgentMessageChunk)
    return getattr(update.content, "text", "") if is_answer else ""


def repair_surrogates(text: str) -> str:
    """Join the surrogate pairs that an agent split between chunks, and replace lone halves."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


@dataclass
class _Call:
    name: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    output: str = ""
    recorded: bool = False
    answered: bool = False


class Turn:
    def __init__(self, trace: TraceWriter, session_id: str) -> None:
        self._trace = trace
        self._session_id = session_id
        self._text: list[str] = []
        self._text_before_calls: list[str] = []
        self._reasoning: list[str] = []
        self._calls: dict[str, _Call] = {}

    def on_update(self, session_id: str, update: Any) -> None:
        if session_id != self._session_id:
            return
        if isinstance(update, _ToolUpdate):
            self._on_tool_update(update)
        elif isinstance(update, schema.AgentThoughtChunk):
            self._reasoning.append(getattr(update.content, "text", ""))
        elif text := text_of(update):
            self._text.append(text)

    def _on_tool_update(self, update: _ToolUpdate) -> None:
        call_id = update.tool_call_id
        if call_id not in self._calls:
            self._text_before_calls += self._text
            self._text.clear()
        call = self._calls.setdefault(call_id, _Call())
        if not call.recorded:  # while it is pending, its details may still be filled in
            call.name = update.name or update.title or call.name or update.kind or "tool"
            call.arguments = (
                update.raw_input if isinstance(update.raw_input, dict) else call.arguments
            )
        pieces = [getattr(getattr(c, "content", None), "text", "") for c in update.content or []]
        raw = "" if update.raw_output is None else json.dumps(update.raw_output, ensure_ascii=False)
        call.output = "".join(pieces) or raw or call.output
        if update.status not in (None, "pending"):
            self._record(call_id)
        if update.status in ("completed", "failed") and not call.answered:
            output, failed = repair_surrogates(call.output), update.status == "failed"
            self._trace.tool_result(
                call.name, ToolResult(call_id=call_id, text=output, is_error=failed)
            )
            call.answered, call.output = True, ""

    def _record(self, *call_ids: str) -> None:
        for call_id in call_ids:
            if not (call := self._calls[call_id]).recorded:
                call.recorded = True
                tool_call = ToolCall(id=call_id, name=call.name, arguments=call.arguments)
                self._step(
                    self._text_before_calls, stop_reason="tool_calls", tool_calls=(tool_call,)
                )

    def _step(self, chunks: list[str], **fields: Any) -> AgentStep:
        text, reasoning = (repair_surrogates("".join(part)) for part in (chunks, self._reasoning))
        step = AgentStep(text=text, reasoning=reasoning, **fields)
        chunks.clear()
        self._reasoning.clear()
        self._trace.step(step)
        return step

    def finish(self, reason: object) -> RunResult:
        unknown: _Ending = ("error", "error", f"the stop reason is unknown ({reason!r:.100})")
        stop_reason, status, why = _ENDINGS.get(str(reason), unknown)
        if stop_reason == "done" and not (self._calls or "".join(self._text).strip()):
            stop_reason, status, why = "empty", "error", "the agent said nothing and used no tool"
        self._record(*self._calls)
        step = self._step(
            self._text,
            stop_reason=stop_reason,
            finish_reason=None if reason is None else str(reason),
            error=None if stop_reason == "length" else why,
        )
        return self._trace.end(status, answer=None if why else step.text, error=why)

    def record_interruption(self) -> None:
        """Record the calls and text received so far, for a turn that did not finish."""
        self._record(*self._calls)
        if self._text or self._reasoning:
            self._step(self._text, stop_reason="error", error="the turn was interrupted")
