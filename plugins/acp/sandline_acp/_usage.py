"""Turns what an agent says of its tokens and its spending into Sandline's usage and cost."""

import math
from typing import Any

from acp import schema
from pydantic import ValidationError

from sandline import Usage
from sandline_agent import Cost


def usage_of(reported: object) -> Usage | None:
    """Read the `usage` of a prompt's result."""
    try:
        given = schema.Usage.model_validate(reported)
    except ValidationError:
        return None
    cache = (given.cached_read_tokens or 0) + (given.cached_write_tokens or 0)
    thoughts = given.thought_tokens or 0
    # Agents differ on whether the input includes the cache, and the output the thoughts.
    # What the total has beyond the two shows which parts were left out.
    beyond = given.total_tokens - given.input_tokens - given.output_tokens
    readings = [(cache, 0), (cache, thoughts), (0, 0), (0, thoughts)]
    more_input, more_output = next((r for r in readings if sum(r) == beyond), readings[0])
    return Usage(
        input_tokens=given.input_tokens + more_input,
        cached_tokens=given.cached_read_tokens,
        cache_write_tokens=given.cached_write_tokens,
        output_tokens=given.output_tokens + more_output,
        reasoning_tokens=given.thought_tokens,
    )


def counts_whole_turns(agent_name: str) -> bool:
    """False for an agent whose usage covers only the last request of a turn."""
    return agent_name.lower() != "opencode"


class Spending:
    """Follows a session's running total, to find what each turn adds to it."""

    def __init__(self, session_id: str) -> None:
        self._session_id = session_id
        self._before: float | None = 0
        self._latest: float | None = None

    def on_update(self, session_id: str, update: Any) -> None:
        if session_id != self._session_id or not isinstance(update, schema.UsageUpdate):
            return
        if cost := update.cost:
            in_dollars = cost.currency.upper() == "USD" and math.isfinite(cost.amount)
            self._latest = cost.amount if in_dollars else None

    def end_turn(self) -> Cost | None:
        """The turn's cost. It is unknown unless the totals before and after it are both known."""
        before, after = self._before, self._latest
        self._before, self._latest = after, None
        if before is None or after is None or after < before:
            return None
        return Cost(usd=after - before, source="agent")
