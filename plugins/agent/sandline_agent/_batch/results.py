"""The rows of `results.jsonl`, and reading them."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, get_args

from pydantic import Field, JsonValue, ValidationError

from sandline import InvalidRequest, StopReason, Usage
from sandline.plugin import Value
from sandline_agent._jsonl import numbered_lines
from sandline_agent._prices import Cost

VERSION = 2
FILE_NAME = "results.jsonl"
_PREFIX = b'{"version": '

Ending = Literal[
    "completed", "output_limit", "step_limit", "time_limit", "cost_limit", "model_error"
]
Failure = Literal["provider_error", "sandbox_error", "check_error", "worker_error"]
Key = tuple[str, int]
"""A task's id and the number of an attempt at it."""


class Check(Value):
    returncode: int
    stdout: str
    stderr: str


class TaskResult(Value):
    """How one attempt at a task of a batch ended."""

    version: int = 1
    id: str
    attempt: int = Field(default=1, ge=1)
    status: Ending | Failure
    score: float | None = None
    """None if the task failed or has no check."""
    error: str | None = None
    answer: str | None = None
    stop_reason: StopReason | None = None
    finish_reason: str | None = None
    steps: int = 0
    tool_calls: int = 0
    usage: Usage = Field(default_factory=Usage)
    cost: Cost | None = None
    seconds: float
    check: Check | None = None
    model: str
    endpoint: str | None = None
    directory: str | None = None
    """The task's working directory, relative to its target's directory."""
    trace: str
    """The path of the trace, relative to the output directory."""
    metadata: dict[str, JsonValue] = Field(default_factory=dict)
    task_digest: str
    settings_digest: str
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))

    @property
    def failed(self) -> bool:
        """Whether the provider, sandbox, check or worker failed, leaving the task unscored."""
        return self.status in get_args(Failure)


def key_of(row: TaskResult) -> Key:
    return row.id, row.attempt


def with_version(row: TaskResult) -> TaskResult:
    """Give a row the lowest version that can hold it, so that older releases read all they can."""
    is_new = row.attempt > 1 or row.status == "model_error" or row.stop_reason == "context_overflow"
    return row.model_copy(update={"version": 2 if is_new else 1})


def is_the_models_fault(stop_reason: StopReason | None, finish_reason: str | None) -> bool:
    """Whether the model failed by its own doing. A provider's filter has other finish reasons."""
    refused = stop_reason == "blocked" and finish_reason in ("refusal", "stop", "completed")
    return refused or stop_reason in ("malformed_tool_call", "empty", "context_overflow")


def read_results(path: str | os.PathLike[str]) -> list[TaskResult]:
    """Read the rows from a batch's output directory or `results.jsonl`, even while it runs."""
    file = Path(path, FILE_NAME) if os.path.isdir(path) else Path(path)
    return [row for row, _ in read_lines(file)]


def as_line(row: TaskResult) -> bytes:
    # ASCII only, so that no reader mistakes U+2028 for a line break.
    return json.dumps(row.model_dump(), default=datetime.isoformat).encode() + b"\n"


def read_lines(path: Path) -> list[tuple[TaskResult, bytes]]:
    """Return each row with its raw line, skipping a last line that a crash truncated."""
    rows: dict[Key, tuple[TaskResult, bytes]] = {}
    for number, line in numbered_lines(path):
        if not line.strip():
            continue
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError):
            # A power cut can leave NULs in place of the last bytes.
            start = line.rstrip(b"\0")[: len(_PREFIX)]
            if not line.endswith(b"\n") and _PREFIX.startswith(start):
                break
            fields = None
        row = _row(fields, f"{path}: line {number}")
        if key_of(row) in rows:
            raise InvalidRequest(
                f"{path}: line {number} repeats the id {row.id!r:.100}; remove one row"
            )
        rows[key_of(row)] = row, line.removesuffix(b"\n") + b"\n"
    return list(rows.values())


def _row(fields: object, place: str) -> TaskResult:
    if isinstance(fields, dict) and fields.get("version", 1) not in range(1, VERSION + 1):
        raise InvalidRequest(
            f"{place} has version {fields['version']!r:.20}, but this release reads "
            f"versions 1 to {VERSION}; upgrade sandline-agent"
        )
    try:
        return TaskResult.model_validate(fields)
    except ValidationError:
        fix = "fix the line or move the file, or if nobody edited it, upgrade sandline-agent"
        raise InvalidRequest(f"{place} is not a batch result; {fix}") from None
