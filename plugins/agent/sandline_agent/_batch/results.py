"""The rows of `results.jsonl`, and reading them."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, get_args

from pydantic import Field, JsonValue, ValidationError

from sandline import InvalidRequest, StopReason, Usage
from sandline.plugin import Value
from sandline_agent._prices import Cost

VERSION = 1
FILE_NAME = "results.jsonl"
_OPENING = b'{"version": '

Ending = Literal["completed", "output_limit", "step_limit", "time_limit", "cost_limit"]
Failure = Literal["provider_error", "sandbox_error", "check_error", "worker_error"]


class Check(Value):
    returncode: int
    stdout: str
    stderr: str


class TaskResult(Value):
    """How one task of a batch ended."""

    version: int = VERSION
    id: str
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
    """Where it worked, relative to its target's directory."""
    trace: str
    """Relative to the directory of the results."""
    metadata: dict[str, JsonValue] = Field(default_factory=dict)
    task_digest: str
    settings_digest: str
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))

    @property
    def failed(self) -> bool:
        """Whether something other than the agent kept it from a score."""
        return self.status in get_args(Failure)


def read_results(path: str | os.PathLike[str]) -> list[TaskResult]:
    """The rows of a batch, from its directory or its `results.jsonl`. It may still be running."""
    file = Path(path, FILE_NAME) if os.path.isdir(path) else Path(path)
    return [row for row, _ in read_lines(file)]


def as_line(row: TaskResult) -> bytes:
    # In ASCII, so that no reader takes a U+2028 for the end of the line.
    return json.dumps(row.model_dump(), default=datetime.isoformat).encode() + b"\n"


def read_lines(path: Path) -> list[tuple[TaskResult, bytes]]:
    """Each row and the line that holds it. A last line that a crash cut is left out."""
    data = path.read_bytes()
    text = data.decode(json.detect_encoding(data), "surrogateescape")
    lines = text.encode(errors="surrogateescape").split(b"\n")
    rows: dict[str, tuple[TaskResult, bytes]] = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError):
            # A power cut can leave NULs in place of the last bytes.
            if number == len(lines) and _OPENING.startswith(line.rstrip(b"\0")[: len(_OPENING)]):
                break
            fields = None
        row = _row(fields, f"{path}: line {number}")
        if row.id in rows:
            raise InvalidRequest(f"{path}: line {number} repeats {row.id!r:.100}; remove one row")
        rows[row.id] = row, line + b"\n"
    return list(rows.values())


def _row(fields: object, place: str) -> TaskResult:
    if isinstance(fields, dict) and fields.get("version", VERSION) != VERSION:
        raise InvalidRequest(
            f"{place} has version {fields['version']!r:.20}, and this reads version {VERSION}; "
            "upgrade sandline-agent"
        )
    try:
        return TaskResult.model_validate(fields)
    except ValidationError:
        fix = "mend it or move the file, or if it is unedited, upgrade sandline-agent"
        raise InvalidRequest(f"{place} is no result of a batch; {fix}") from None
