"""Assembling a step. A provider records what a reply holds, and `build` classifies it."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from sandline._core.model_values import FAILURES, AgentStep, StopReason, ToolCall, Usage
from sandline._models.growing_text import GrowingText
from sandline._models.json_fields import as_count, as_object, as_text
from sandline._models.markup import split_reasoning

_MAX_DEPTH = 100
# Some servers stream an empty object as a placeholder, and then the real arguments.
_PLACEHOLDER = re.compile(r'\s*(?:\{\s*\}|null)\s*(?=\{\s*")')
_NORMAL = ("done", "tool_calls", "paused")
_EXPLANATIONS = {
    "blocked": "the provider blocked the reply",
    "malformed_tool_call": "the model made a malformed tool call",
    "empty": "the reply has no text and no tool call",
    "error": "the provider could not finish the reply",
}


@dataclass
class CallDraft:
    """A tool call as it arrived. `StepDraft.build` validates it."""

    name: Any = None
    id: Any = None
    arguments: Any = None
    """An object, or JSON text. None, `null` and empty text mean no arguments."""
    complete: bool = True


@dataclass(kw_only=True)
class StepDraft:
    """A reply so far. Fill it the same way from a stream as from a whole reply."""

    text: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: list[CallDraft] = field(default_factory=list)
    has_media: bool = False
    """Whether it holds an image or the like, and so is not empty without text."""
    usage: Usage = field(default_factory=Usage)
    model: str | None = None
    service_tier: str | None = None
    speed: str | None = None
    prompt_token_ids: list[Any] = field(default_factory=list)
    token_ids: list[Any] = field(default_factory=list)
    logprobs: list[Any] = field(default_factory=list)
    """Each of these three is left out of the step if it holds anything but numbers."""
    turn: Any = None
    _finish_reason: str | None = field(default=None, init=False)
    _stop_reason: StopReason | None = field(default=None, init=False)
    _error: str | None = field(default=None, init=False)

    def objects(self, chunks: Iterable[object]) -> Iterator[dict[str, Any]]:
        """Yield the chunks that are JSON objects. Any other chunk fails the reply."""
        for chunk in chunks:
            if isinstance(chunk, dict):
                yield chunk
            elif chunk != "[DONE]":
                kind = type(chunk).__name__
                self.fail(f"the reply holds a {kind} where a decoded JSON object belongs")

    def finish(self, word: str, meanings: Mapping[str, StopReason], detail: object = None) -> None:
        """Record the provider's finish reason. An earlier abnormal one is not overwritten."""
        if self._stop_reason not in (None, *_NORMAL):
            self._finish_reason = self._finish_reason or word
            return
        self._finish_reason = word
        meaning = self._stop_reason = meanings.get(word, "error")
        if meaning in FAILURES:
            why = _EXPLANATIONS[meaning] if word in meanings else "the finish reason is unknown"
            self._error = f"{why} ({word})" + (f": {detail}" if detail else "")

    def resume(self) -> None:
        """Record that the reply continued after a normal finish, and so must finish again."""
        if self._stop_reason in _NORMAL:
            self._stop_reason = None

    def fail(self, why: str, stop_reason: StopReason = "error") -> None:
        """Record an error. It overrides any finish reason, but not an earlier failure."""
        if self._stop_reason not in FAILURES:
            self._stop_reason, self._error = stop_reason, why or _EXPLANATIONS[stop_reason]

    def note_error(self, error: object, meanings: Mapping[str, StopReason] | None = None) -> None:
        """Record the provider's error object. `meanings` maps its codes to other stop reasons."""
        fields = as_object(error)
        words = [
            str(fields[name]) for name in ("code", "status", "type", "param") if fields.get(name)
        ]
        label = " ".join(dict.fromkeys(words))
        message = fields.get("message") or ("" if label else error)
        if cause := as_text(as_object(fields.get("metadata")).get("raw")):  # from behind a router
            message = f"{message} ({cause[:1000]})"
        why = "the provider reported an error" + (f" ({label})" if label else "")
        meaning = (meanings or {}).get(str(fields.get("code")).lower(), "error")
        self.fail(f"{why}: {message}" if message else why, meaning)

    def build(self) -> AgentStep:
        """Check the calls, choose the stop reason and return the step.

        A reply with no finish reason, no content or a malformed call gives an error step. The
        step's `tool_calls` are all of `calls`, in order, or none of them. Its `turn` is a copy of
        `turn`, or None for an error step and for one whose calls were left out.
        """
        thought, text = split_reasoning(well_formed("".join(self.text)))
        stop_reason, error, calls = self._classify(text)
        # Providers reject a history that has an unanswered tool call, so such a turn is dropped.
        replayable = error is None and len(calls) == len(self.calls)
        replayable &= bool(text or calls or not thought)
        try:
            turn = _json_safe(self.turn, exact=False) if replayable else None
        except ValueError as fault:
            stop_reason, error, calls, turn = "error", f"the reply holds {fault}", (), None
        return AgentStep(
            stop_reason=stop_reason,
            finish_reason=_label(self._finish_reason),
            text=text,
            reasoning=well_formed("".join(self.reasoning)) + thought,
            tool_calls=calls,
            error=error and well_formed(error),
            usage=self.usage,
            model=_label(self.model),
            service_tier=_label(self.service_tier),
            speed=_label(self.speed),
            prompt_token_ids=_token_ids(self.prompt_token_ids),
            token_ids=_token_ids(self.token_ids),
            logprobs=_logprobs(self.logprobs),
            turn=turn,
        )

    def _classify(self, text: str) -> tuple[StopReason, str | None, tuple[ToolCall, ...]]:
        if self._stop_reason is None:
            return "error", "the reply ended unfinished, with no final finish reason", ()
        if self._stop_reason == "paused" and self.calls:
            return "error", "the reply paused after a tool call, which cannot be carried over", ()
        if self._stop_reason not in ("done", "tool_calls"):
            return self._stop_reason, self._error, ()
        try:
            calls = _checked(self.calls)
        except ValueError as fault:
            return "malformed_tool_call", f"{_EXPLANATIONS['malformed_tool_call']}: {fault}", ()
        if calls:
            return "tool_calls", None, calls
        if self._stop_reason == "tool_calls":
            return "malformed_tool_call", "the reply announces a tool call and holds none", ()
        if text.strip() or self.has_media:
            return "done", None, ()
        return "empty", f"{_EXPLANATIONS['empty']} ({self._finish_reason})", ()


def _label(word: str | None) -> str | None:
    return well_formed(word) if word else None


def _token_ids(values: list[Any]) -> tuple[int, ...] | None:
    return tuple(values) if values and None not in map(as_count, values) else None


def _logprobs(values: list[Any]) -> tuple[float, ...] | None:
    sound = all(type(value) in (int, float) and abs(value) < 1e308 for value in values)
    return tuple(values) if values and sound else None


def _checked(drafts: list[CallDraft]) -> tuple[ToolCall, ...]:
    calls: dict[str, ToolCall] = {}
    for number, draft in enumerate(drafts, 1):
        if not (name := well_formed(as_text(draft.name))):
            raise ValueError("it names no tool")
        call_id = well_formed(draft.id) if isinstance(draft.id, str) else ""
        while not call_id or call_id in calls:
            call_id = f"{call_id or 'call'}_{number}"
        try:
            calls[call_id] = ToolCall(id=call_id, name=name, arguments=_arguments(draft))
        except ValueError as fault:
            raise ValueError(f"the arguments of {name!r} {fault}") from None
    return tuple(calls.values())


def _arguments(draft: CallDraft) -> Any:
    if not draft.complete:
        raise ValueError("are incomplete")
    arguments = draft.arguments
    if arguments is None or arguments == "":
        return {}
    if isinstance(arguments, str | GrowingText):
        text = as_text(arguments)
        placeholder = _PLACEHOLDER.match(text)
        try:
            arguments = json.loads(text[placeholder.end() :] if placeholder else text)
        except (ValueError, RecursionError) as fault:
            raise ValueError(f"are not JSON ({fault})") from None
    if arguments is None:
        return {}
    if not isinstance(arguments, dict):
        raise ValueError("are not an object")
    try:
        return _json_safe(arguments, exact=True)
    except ValueError as fault:
        raise ValueError(f"hold {fault}") from None


def well_formed(text: str) -> str:
    """Join surrogate pairs that a stream split, and replace lone halves."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _json_safe(value: Any, *, exact: bool, depth: int = 0) -> Any:
    """A copy that survives a round trip through JSON in UTF-8."""
    if depth > _MAX_DEPTH:
        raise ValueError(f"values nested over {_MAX_DEPTH} deep")

    def copy(inner: Any) -> Any:
        return _json_safe(inner, exact=exact, depth=depth + 1)

    match value:
        case GrowingText():
            return _json_safe(str(value), exact=exact)
        case str():
            repaired = well_formed(value)
            if exact and repaired.count("\ufffd") != value.count("\ufffd"):
                raise ValueError("a lone surrogate")
            return repaired
        case dict():
            return {copy(str(key)): copy(item) for key, item in value.items()}
        case list() | tuple():
            return [copy(item) for item in value]
        case float() if not math.isfinite(value):
            raise ValueError("a number that is not finite")
        case None | int() | float():
            return value
    raise ValueError(f"a {type(value).__name__}, which is not JSON")
