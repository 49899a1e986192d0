"""Records the session updates for one prompt as a trace. Each tool call ends a step."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from acp import schema

from sandline import AgentStep, StopReason, ToolCall, ToolResult, Usage
from sandline_acp._terminals import MAX_OUTPUT
from sandline_agent import Cost, RunResult, RunStatus, TraceWriter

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


def _meta(update: Any, *path: str) -> Any:
    """A value from an update's `_meta`, which may hold anything."""
    value = update.field_meta
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _failure_in(update: schema.SessionInfoUpdate) -> str | None:
    """ACP has no stop reason for a failed turn, so Codex marks one here. It may give no cause."""
    if _meta(update, "codex", "error") and not _meta(update, "codex", "error", "willRetry"):
        return str(_meta(update, "codex", "error", "message") or "")
    return "" if _meta(update, "codex", "threadStatus", "type") == "systemError" else None


@dataclass
class _Call:
    name: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    output: str = ""
    terminals: list[str] = field(default_factory=list)
    streamed: bytearray = field(default_factory=bytearray)
    """The output of a terminal that the agent runs itself."""
    exit_code: object = None
    recorded: bool = False
    answered: bool = False


class Turn:
    def __init__(
        self,
        trace: TraceWriter,
        session_id: str,
        transcript: Callable[[str], tuple[str, int | None]],
    ) -> None:
        self.updates = 0
        """How many updates have added to the turn."""
        self._transcript = transcript
        self._failure: str | None = None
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
        else:
            if (
                isinstance(update, schema.SessionInfoUpdate)
                and (cause := _failure_in(update)) is not None
            ):
                self._failure = self._failure or cause
            return
        self.updates += 1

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
        call.terminals = [
            c.terminal_id
            for c in update.content or []
            if isinstance(c, schema.TerminalToolCallContent)
        ] or call.terminals
        for key in ("terminal_output", "terminal_output_delta"):
            if isinstance(data := _meta(update, key, "data"), str):
                call.streamed += data.encode(errors="replace")
                del call.streamed[:-MAX_OUTPUT]
        call.exit_code = _meta(update, "terminal_exit", "exit_code") or call.exit_code
        if update.status not in (None, "pending"):
            self._record(call_id)
        if update.status in ("completed", "failed") and not call.answered:
            output, failed = repair_surrogates(self._output(call)), update.status == "failed"
            self._trace.tool_result(
                call.name, ToolResult(call_id=call_id, text=output, is_error=failed)
            )
            call.answered, call.output = True, ""
            call.streamed.clear()

    def _output(self, call: _Call) -> str:
        own = call.streamed.decode(errors="replace"), call.exit_code
        lines = []
        for printed, code in (own, *map(self._transcript, call.terminals)):
            if printed not in call.output:  # some agents repeat it
                lines.append(printed)
            if code:
                lines.append(f"[exit status {code}]")
        *earlier, last = [*lines, call.output] if call.output or not lines else lines
        return "".join(line.removesuffix("\n") + "\n" for line in earlier) + last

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

    def finish(
        self, reason: object, usage: Usage | None, whole_turn: bool, cost: Cost | None
    ) -> RunResult:
        """End the trace. `usage` covers the `whole_turn`, or else only its last request."""
        unknown: _Ending = ("error", "error", f"the stop reason is unknown ({reason!r:.100})")
        stop_reason, status, why = _ENDINGS.get(str(reason), unknown)
        if self._failure is not None:
            cause = self._failure or repair_surrogates("".join(self._text)).strip()[-1000:]
            why = f"the agent marked its turn as failed: {cause or 'it gave no cause'}"
            stop_reason, status = "error", "error"
        if stop_reason == "done" and not (self._calls or "".join(self._text).strip()):
            stop_reason, status, why = "empty", "error", "the agent said nothing and used no tool"
        self._record(*self._calls)
        total = usage if whole_turn else None
        of_last_step = None if whole_turn and self._calls else usage
        step = self._step(
            self._text,
            stop_reason=stop_reason,
            finish_reason=None if reason is None else str(reason),
            error=None if stop_reason == "length" else why,
            usage=of_last_step or Usage(),
        )
        answer = None if why else step.text
        return self._trace.end(status, answer=answer, error=why, usage=total, cost=cost)

    def record_interruption(self) -> None:
        """Record the calls and text received so far, for a turn that did not finish."""
        self._record(*self._calls)
        if self._text or self._reasoning:
            self._step(self._text, stop_reason="error", error="the turn was interrupted")
