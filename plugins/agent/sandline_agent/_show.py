"""Formats a trace's records for a terminal."""

import json
from collections.abc import Callable

from sandline import Usage
from sandline.cli import plain
from sandline_agent._events import Event, FollowUp, Result, Retry, RunResult, Start, Step
from sandline_agent._prices import Cost

_LINES, _CHARACTERS = 8, 600


def describe(event: Event, *, full: bool = False) -> str:
    """Format a record as a heading and indented text, with control characters escaped.

    Long text is shortened unless `full` is true.
    """
    heading, passages = _parts(event, full)
    lines = [plain(heading).replace("\n", "\\n")]
    for passage in filter(None, passages):
        text = passage.replace("\r\n", "\n").rstrip("\n")
        shown = text if full else "\n".join(text[:_CHARACTERS].split("\n")[:_LINES])
        lines += [f"    {line}" for line in plain(shown).split("\n")]
        if rest := len(text) - len(shown):
            lines.append(f"    [{rest:,} more characters]")
    return "\n".join(lines)


class Progress:
    """Shows a run as it happens. Text that has streamed is not repeated under its step."""

    def __init__(self, write: Callable[[str], object]) -> None:
        self._write = write
        self._streamed: list[str] = []

    def on_text(self, text: str) -> None:
        # Indented like any passage, so that the model cannot imitate a heading.
        shown = plain(text.replace("\r\n", "\n")).replace("\n", "\n    ")
        self._write(shown if self._streamed else f"    {shown}")
        self._streamed.append(text)

    def on_event(self, event: Event) -> None:
        # After a retry or a stray closing tag, what streamed is not the step's text.
        if isinstance(event, Step) and event.step.text == "".join(self._streamed):
            event = event.model_copy(update={"step": event.step.model_copy(update={"text": ""})})
        self._write("\n" * bool(self._streamed) + describe(event) + "\n")
        self._streamed.clear()


def _parts(event: Event, full: bool) -> tuple[str, list[str | None]]:
    match event:
        case Start():
            heading = f"task for {event.model}, {event.time:%Y-%m-%d %H:%M:%S %Z}"
            return heading, [
                f"system: {event.system}" if full and event.system else "",
                event.prompt,
            ]
        case Step(step=step):
            who = f"step {event.number}" if event.role == "agent" else "responder"
            why = step.stop_reason + (f" ({step.finish_reason})" if step.finish_reason else "")
            heading = _joined(
                f"{who}: {why}",
                f"{step.attempts} requests" if step.attempts > 1 else None,
                _tokens(step.usage),
                _dollars(event.cost),
                _seconds(event.seconds),
            )
            calls = [
                f"> {call.name} {json.dumps(call.arguments, ensure_ascii=False)}"
                for call in step.tool_calls
            ]
            thought = f"thinking: {step.reasoning}" if full and step.reasoning else None
            return heading, [thought, step.text, *calls, step.error]
        case Result(result=result):
            outcome = "failed" if result.is_error else "ok"
            return _joined(f"  {event.name}: {outcome}", _seconds(event.seconds)), [result.text]
        case FollowUp():
            return "message to the model", [event.text]
        case Retry():
            return f"retry {event.attempt} of {event.limit} after a malformed call", []
        case RunResult():
            heading = _joined(
                f"{event.status}: {count(event.steps, 'step')}",
                count(event.tool_calls, "tool call"),
                _tokens(event.usage),
                f"{_dollars(event.cost)} ({event.cost.source})" if event.cost else "cost unknown",
                _seconds(event.seconds),
                None if event.score is None else f"score {event.score:g}",
            )
            return heading, [event.error]


def _joined(*pieces: str | None) -> str:
    return ", ".join(filter(None, pieces))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _tokens(usage: Usage) -> str | None:
    if usage.input_tokens is None or usage.output_tokens is None:
        return None
    return f"{usage.input_tokens:,} tokens in and {usage.output_tokens:,} out"


def _dollars(cost: Cost | None) -> str | None:
    return f"${cost.usd:.6f}" if cost else None


def _seconds(seconds: float | None) -> str | None:
    return None if seconds is None else f"{seconds:.1f} s"
