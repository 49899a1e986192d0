"""The scenarios that a provider must supply a reply for, and the stop reason each must give."""

from typing import NamedTuple

from sandline import StopReason

TEXT = "Il fait beau ☀"
CALLS = [("weather", {"city": "Paris"}), ("weather", {"city": "Tōkyō"})]


class Scenario(NamedTuple):
    stop_reason: StopReason
    whole: bool = True
    streamed: bool = True


SCENARIOS = {
    "text": Scenario("done"),
    "no_usage": Scenario("done"),
    "calls": Scenario("tool_calls"),
    "length": Scenario("length"),
    "cut_call": Scenario("length"),
    "malformed_call": Scenario("malformed_tool_call"),
    "malformed_beside_call": Scenario("malformed_tool_call"),
    "blocked": Scenario("blocked"),
    "empty": Scenario("empty"),
    "unknown_finish": Scenario("error"),
    "error_body": Scenario("error", streamed=False),
    "error_in_stream": Scenario("error", whole=False),
    "unfinished_stream": Scenario("error", whole=False),
}
