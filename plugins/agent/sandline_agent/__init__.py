"""An agent loop for any provider and any sandbox, and the trace that records it."""

from sandline_agent._batch.results import TaskResult, read_results
from sandline_agent._events import Event, RunResult, RunStatus
from sandline_agent._loop import run_agent
from sandline_agent._own_loop import open_tools, tool_specs
from sandline_agent._prices import Cost, Prices
from sandline_agent._show import describe
from sandline_agent._trace import TraceWriter, read_trace

__all__ = [
    "Cost",
    "Event",
    "Prices",
    "RunResult",
    "RunStatus",
    "TaskResult",
    "TraceWriter",
    "describe",
    "open_tools",
    "read_results",
    "read_trace",
    "run_agent",
    "tool_specs",
]
