"""Writing and reading traces."""

import asyncio
import base64
import inspect
import json
import mmap
import os
import time
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

import sandline
from sandline import AgentStep, InvalidRequest, ToolResult, Usage
from sandline.plugin import Secrets
from sandline_agent._events import (
    VERSION,
    Event,
    FollowUp,
    Result,
    Retry,
    RunResult,
    RunStatus,
    Start,
    Step,
)
from sandline_agent._jsonl import numbered_lines
from sandline_agent._prices import Cost

SANDBOX_LOST = (
    sandline.ConnectionLost,
    sandline.ConnectFailed,
    sandline.IntegrityError,
    sandline.SandboxClosed,
)

_TRACE_PREFIX = b'{"type": "start"'
_Event = TypeVar("_Event", bound=Event)


class TraceWriter:
    """Records one run and keeps its totals. Each record is flushed, with keys redacted.

    If `path` is None, nothing is written. An earlier trace at `path` is replaced, but any other
    kind of file there raises `InvalidRequest`. If the block exits before you call `end`, the
    writer ends the trace itself, with the status `cancelled`, `sandbox_lost` or `error`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        *,
        prompt: str,
        model: str,
        system: str | None = None,
        secrets: Secrets | None = None,
        on_event: Callable[[Event], object] | None = None,
    ) -> None:
        if inspect.iscoroutinefunction(on_event):
            raise InvalidRequest(
                "on_event is never awaited; pass a plain function, not an async one"
            )
        self._path = None if path is None else Path(path)
        self._start = Start(prompt=prompt, model=model, system=system)
        self._secrets = secrets or Secrets()
        self._on_event = on_event
        self._usages: list[Usage] = []
        self._costs: list[Cost | None] = []
        self._last: AgentStep | None = None
        self._tool_calls = 0
        self._ended = False
        self._steps = 0

    def __enter__(self) -> Self:
        self._began = time.monotonic()
        if self._path:
            _prepare_path(self._path)
        self._file = self._path.open("wb") if self._path else None
        try:
            self._record(self._start)
        except BaseException:
            self._close()
            raise
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if self._ended:
                return
            if error is None or isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
                self.end("cancelled", error="the run was stopped")
            else:
                status: RunStatus = "sandbox_lost" if isinstance(error, SANDBOX_LOST) else "error"
                self.end(status, error=f"{type(error).__name__}: {error}")
        finally:
            self._close()

    @property
    def steps(self) -> int:
        """The number of steps that the agent has taken."""
        return self._steps

    @property
    def cost(self) -> Cost | None:
        """The total cost so far, or None if the cost of any request is unknown."""
        known = [cost for cost in self._costs if cost]
        if not known or len(known) < len(self._costs):
            return None
        sources = " and ".join(sorted({cost.source for cost in known}))
        return Cost(usd=sum(cost.usd for cost in known), source=sources)

    def step(
        self,
        step: AgentStep,
        *,
        seconds: float | None = None,
        cost: Cost | None = None,
        role: Literal["agent", "responder"] = "agent",
    ) -> None:
        if role == "agent":
            self._steps += 1
            self._last = step
        self._usages.append(step.usage)
        self._costs.append(cost)
        self._record(Step(role=role, number=self._steps, step=step, seconds=seconds, cost=cost))

    def abandoned_request(self) -> None:
        """Record that you stopped waiting for a reply. Total usage and cost become unknown."""
        self._usages.append(Usage())
        self._costs.append(None)

    def tool_result(self, name: str, result: ToolResult, *, seconds: float | None = None) -> None:
        self._tool_calls += 1
        self._record(Result(name=name, result=result, seconds=seconds))

    def message(self, text: str) -> None:
        self._record(FollowUp(text=text))

    def retry(self, attempt: int, limit: int) -> None:
        self._record(Retry(attempt=attempt, limit=limit))

    def end(
        self,
        status: RunStatus,
        *,
        answer: str | None = None,
        error: str | None = None,
        usage: Usage | None = None,
        cost: Cost | None = None,
    ) -> RunResult:
        """End the trace. Pass `usage` or `cost` if you know the run's total but not each step's."""
        self._ended = True
        result = RunResult(
            status=status,
            answer=answer,
            error=error,
            stop_reason=self._last.stop_reason if self._last else None,
            finish_reason=self._last.finish_reason if self._last else None,
            steps=self._steps,
            tool_calls=self._tool_calls,
            usage=usage or Usage.total(self._usages),
            cost=cost or self.cost,
            seconds=time.monotonic() - self._began,
        )
        return self._record(result)

    def _record(self, event: _Event) -> _Event:
        fields = {"type": event.type, **self._redacted(event.model_dump())}
        fields["time"] = event.time.isoformat()
        if self._file:
            self._file.write(_as_line(fields))
            self._file.flush()
        safe: Any = type(event).model_validate(fields)
        if self._on_event:
            self._on_event(safe)
        return safe  # type: ignore[no-any-return]

    def _redacted(self, value: Any) -> Any:
        match value:
            case str():
                return self._secrets.redact(value)
            case bytes():
                return base64.b64encode(value).decode()
            case dict():
                return {self._redacted(key): self._redacted(item) for key, item in value.items()}
            case list() | tuple():
                return [self._redacted(item) for item in value]
        return value

    def _close(self) -> None:
        if self._file:
            self._file.close()


def _as_line(fields: dict[str, Any]) -> bytes:
    line = json.dumps(fields, ensure_ascii=False) + "\n"
    return line.encode(errors="backslashreplace")  # gives valid JSON escapes


def add_score(path: Path, score: float) -> None:
    """Put a score in a finished trace's `end` record, which readers expect to be the last."""
    with path.open("r+b") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            start = content.rfind(b"\n", 0, -1) + 1
            fields = json.loads(content[start:])
        file.seek(start)
        file.write(_as_line(fields | {"score": score}))
        file.truncate()


def _prepare_path(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as existing:
            if not _TRACE_PREFIX.startswith(existing.read(len(_TRACE_PREFIX))):
                raise InvalidRequest(f"{path} exists and is not a trace; choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)


def read_trace(path: str | os.PathLike[str]) -> list[Event]:
    """Return a trace's records. If the run crashed or is still running, there is no `end`."""
    adapter: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="type")])
    events: list[Event] = []
    for number, line in numbered_lines(path, errors="replace"):
        if not (text := line.decode()).strip():
            continue
        try:
            fields = json.loads(text)
        except (ValueError, RecursionError):
            if events and not line.endswith(b"\n"):
                break  # the writer crashed partway through its last line
            fields = None
        if not events:
            _check_start(path, fields)
        try:
            events.append(adapter.validate_python(fields))
        except ValidationError as error:
            if error.errors()[0]["type"] != "union_tag_invalid":  # skip unknown record types
                why = "is not a trace record; if nobody edited the file, upgrade sandline-agent"
                raise InvalidRequest(f"{path}: line {number} {why}") from None
    if not events:
        raise InvalidRequest(f"{path} is empty; write a trace with `sandline agent --trace FILE`")
    return events


def _check_start(path: object, fields: object) -> None:
    if not isinstance(fields, dict) or fields.get("type") != "start":
        raise InvalidRequest(
            f"{path} is not a trace: line 1 has no start record; name a file that --trace "
            "wrote, or one in a batch's traces/ directory"
        )
    if fields.get("version") != VERSION:
        raise InvalidRequest(
            f"{path} has trace version {fields.get('version')!r}, but this release reads "
            f"version {VERSION}; upgrade sandline-agent"
        )
