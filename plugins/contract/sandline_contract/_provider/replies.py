"""Tests of how a provider normalises its samples (P1 to P5)."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sandline import AgentStep, normalize_step
from sandline.plugin import Sample
from sandline_contract._provider.samples import provider_samples, sample_for
from sandline_contract._provider.scenarios import CALLS, SCENARIOS, TEXT

# The same as the default alphabet, for which Hypothesis takes seconds to build a table.
_TEXT = st.text(st.characters(exclude_categories=["Cs"]), max_size=8)
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | _TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner),
    max_leaves=8,
)


class _Case(NamedTuple):
    step: AgentStep
    sample: Sample
    report: str


def _cases(provider: str, *scenarios: str) -> Iterator[_Case]:
    for samples in provider_samples(provider):
        for scenario in scenarios:
            sample = sample_for(samples, scenario)
            for body in (sample.body, sample.stream and list(sample.stream)):
                if body is not None:
                    step = normalize_step(provider, body)
                    report = f"{samples.name}, {scenario}: sent {body!r}, and got {step!r}"
                    yield _Case(step, sample, report)


def _expect(provider: str, scenario: str) -> list[_Case]:
    cases = list(_cases(provider, scenario))
    for step, _, report in cases:
        assert step.stop_reason == SCENARIOS[scenario].stop_reason, report
        _assert_valid(step, report)
    return cases


def _assert_valid(step: AgentStep, report: str) -> None:
    """Check the invariants of `AgentStep`, since a plugin can build one without validation."""
    assert bool(step.tool_calls) == (step.stop_reason == "tool_calls"), report
    fine = step.stop_reason in ("done", "tool_calls", "length", "paused")
    assert bool(step.error) != fine, report
    assert AgentStep.model_validate_json(step.model_dump_json()) == step, report


def _damaged(data: st.DataObject, value: Any) -> Any:
    """Return a copy of `value` with one part replaced by arbitrary JSON."""
    if not isinstance(value, dict | list) or not value or data.draw(st.integers(0, 5)) == 5:
        return data.draw(_JSON)
    copy: Any = value.copy()
    key = data.draw(st.sampled_from(list(value if isinstance(value, dict) else range(len(value)))))
    copy[key] = _damaged(data, copy[key])
    return copy


class Replies:
    @pytest.mark.parametrize("scenario", ["malformed_call", "malformed_beside_call"])
    def test_P1_a_malformed_call_is_an_error(self, provider: str, scenario: str) -> None:
        _expect(provider, scenario)

    def test_P2_good_calls_are_offered_in_order(self, provider: str) -> None:
        for step, _, report in _expect(provider, "calls"):
            assert [(call.name, call.arguments) for call in step.tool_calls] == CALLS, report

    def test_P2_an_answer_has_no_calls(self, provider: str) -> None:
        for step, _, report in _expect(provider, "text") + _expect(provider, "length"):
            assert step.text == TEXT, report

    def test_P2_a_call_with_a_bad_finish_is_not_offered(self, provider: str) -> None:
        for step, _, report in _cases(provider, "cut_call", "malformed_beside_call"):
            assert not step.tool_calls, report
        _expect(provider, "cut_call")

    def test_P3_the_finish_reason_is_the_providers_own(self, provider: str) -> None:
        for step, sample, report in _cases(provider, *SCENARIOS):
            assert step.finish_reason == sample.finish_reason, report

    def test_P3_an_unknown_finish_reason_is_an_error(self, provider: str) -> None:
        for step, _, report in _expect(provider, "unknown_finish"):
            assert (step.finish_reason or "").lower() == "something_new", report

    @pytest.mark.parametrize("scenario", ["blocked", "empty", "unfinished_stream"])
    def test_P4_what_is_no_answer_is_an_error(self, provider: str, scenario: str) -> None:
        _expect(provider, scenario)

    @pytest.mark.parametrize("scenario", ["error_body", "error_in_stream"])
    def test_P4_an_error_keeps_its_message(self, provider: str, scenario: str) -> None:
        for step, _, report in _expect(provider, scenario):
            assert "Out of order" in (step.error or ""), report

    def test_P4_a_stream_cut_anywhere_gives_an_error_or_the_whole(self, provider: str) -> None:
        for samples in provider_samples(provider):
            for scenario in ("text", "calls"):
                stream = list(sample_for(samples, scenario).stream or ())
                whole = normalize_step(provider, stream)
                for length in range(len(stream)):
                    step = normalize_step(provider, stream[:length])
                    same = (step.text, step.tool_calls) == (whole.text, whole.tool_calls)
                    word = whole.finish_reason or ""
                    same &= word in repr(stream[:length]) or word not in repr(stream)
                    assert step.error or same, f"sent {stream[:length]!r}, and got {step!r}"

    def test_P4_any_json_gives_a_step(self, provider: str) -> None:
        replies = [s for samples in provider_samples(provider) for s in samples.replies.values()]
        bodies = [body for s in replies for body in (s.body, list(s.stream or ())) if body]

        @settings(
            max_examples=100,
            deadline=None,
            database=None,
            derandomize=True,
            suppress_health_check=list(HealthCheck),
        )
        @given(st.data())
        def check(data: st.DataObject) -> None:
            body = _damaged(data, bodies[data.draw(st.integers(0, len(bodies) - 1))])
            _assert_valid(normalize_step(provider, body), f"sent {body!r}")

        check()
        non_replies: list[object] = [None, 0, "", "text", [], {}, [[]], {"unrelated": 1}]
        for body in non_replies:
            assert normalize_step(provider, body).error, (
                f"{body!r} is not a reply, but gave a step with no error"
            )

    def test_P5_a_stream_gives_the_same_step_as_the_whole(self, provider: str) -> None:
        for samples in provider_samples(provider):
            for scenario, needs in SCENARIOS.items():
                if needs.whole and needs.streamed:
                    sample = sample_for(samples, scenario)
                    whole, streamed = (
                        normalize_step(provider, body).model_dump(exclude={"turn"})
                        for body in (sample.body, list(sample.stream or ()))
                    )
                    assert streamed == whole, f"{samples.name}, {scenario}"
