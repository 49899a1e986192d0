"""The record types of a trace. Each record is one line of JSON."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from sandline import AgentStep, StopReason, ToolResult, Usage
from sandline.plugin import Value
from sandline_agent._prices import Cost

VERSION = 1

RunStatus = Literal[
    "completed",
    "error",
    "output_limit",
    "step_limit",
    "time_limit",
    "cost_limit",
    "sandbox_lost",
    "cancelled",
]


class _Record(Value):
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))


class Start(_Record):
    type: Literal["start"] = "start"
    version: int = VERSION
    prompt: str
    model: str
    system: str | None = None


class Step(_Record):
    type: Literal["step"] = "step"
    role: Literal["agent", "responder"] = "agent"
    number: int
    """Agent steps count from 1. A responder step has the number of the agent step it judged."""
    step: AgentStep
    seconds: float | None = None
    cost: Cost | None = None


class Result(_Record):
    type: Literal["tool_result"] = "tool_result"
    name: str
    result: ToolResult
    seconds: float | None = None


class FollowUp(_Record):
    """A user message that was sent to the model after the first prompt."""

    type: Literal["message"] = "message"
    text: str


class Retry(_Record):
    type: Literal["retry"] = "retry"
    attempt: int
    limit: int


class RunResult(_Record):
    """How a run ended. It is also the last record of its trace."""

    type: Literal["end"] = "end"
    status: RunStatus
    answer: str | None = None
    """None unless the run completed."""
    error: str | None = None
    stop_reason: StopReason | None = None
    """This and `finish_reason` come from the agent's last step."""
    finish_reason: str | None = None
    steps: int
    tool_calls: int
    """The number of tool calls that got a result."""
    usage: Usage
    cost: Cost | None = None
    """None unless the cost of every request is known."""
    seconds: float
    score: float | None = None
    """What the check gave, in the trace of a batch's task."""


Event = Start | Step | Result | FollowUp | Retry | RunResult
