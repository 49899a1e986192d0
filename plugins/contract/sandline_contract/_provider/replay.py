"""Tests of a provider's `Model` against a local server: the steps it returns and what it sends."""

import asyncio
import json
from collections.abc import Callable, Iterator
from typing import Any

import pytest

import sandline
from sandline import AgentStep, Message, ToolResult, ToolSpec, UserMessage
from sandline.plugin import Samples
from sandline_contract._provider.endpoint import serving
from sandline_contract._provider.replies import sample_for
from sandline_contract._provider.samples import provider_samples
from sandline_contract._provider.scenarios import CALLS, SCENARIOS, TEXT

_WEATHER = ToolSpec(
    name="weather",
    description="The weather in a city.",
    parameters={"type": "object", "properties": {"city": {"type": "string"}}},
)


def _second_request(
    provider: str, samples: Samples, scenario: str, follow: Callable[[AgentStep], list[Message]]
) -> Any:
    """Run two steps, and return the body of the second request.

    The first step gets the scenario's reply. `follow` supplies the messages that come after it.
    """

    async def converse(url: str) -> None:
        options = {**samples.options, "base_url": url, "api_key": "sample-key", "timeout": 60}
        async with sandline.open_model(f"{provider}:sample", options=options) as model:
            messages: list[Message] = [UserMessage(text="How is the weather?")]
            step = await model.step(messages, [_WEATHER])
            expected = SCENARIOS[scenario].stop_reason
            assert step.stop_reason == expected, f"{samples.name}, {scenario}: got {step!r}"
            stored = AgentStep.model_validate_json(step.model_dump_json())
            last = await model.step([*messages, stored, *follow(step)], [_WEATHER])
            assert last.text == TEXT, f"{samples.name}: after {scenario}, got {last!r}"

    script = [sample_for(samples, scenario), sample_for(samples, "text")]
    with serving(script, samples.streams) as (url, requests):
        asyncio.run(converse(url))
    assert len(requests) == 2, f"{samples.name}: two steps made {len(requests)} requests"
    return requests[1]


def _pieces(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _pieces(inner)


def _assert_replayed(samples: Samples, scenario: str, request: Any) -> None:
    expected = sample_for(samples, scenario).replayed
    assert expected, f"the sample {scenario!r} of {samples.name!r} has nothing in `replayed`"
    remaining = _pieces(request)
    for piece in expected:
        assert piece in remaining, (
            f"{samples.name}: {piece!r} is missing or out of order in {request!r}"
        )


def _ask_again(step: AgentStep) -> list[Message]:
    return [UserMessage(text="And tomorrow?")]


class Replay:
    def test_P4_the_model_reports_what_normalising_does(self, provider: str) -> None:
        async def ask(samples: Samples, url: str, count: int) -> list[AgentStep]:
            options = {**samples.options, "base_url": url, "api_key": "sample-key", "retries": 0}
            async with sandline.open_model(f"{provider}:sample", options=options) as model:
                question = [UserMessage(text="How is the weather?")]
                return [await model.step(question, [_WEATHER]) for _ in range(count)]

        fields = {"stop_reason", "finish_reason", "tool_calls", "usage"}
        for samples in provider_samples(provider):
            names = [
                n for n, s in SCENARIOS.items() if (s.streamed if samples.streams else s.whole)
            ]
            script = [sample_for(samples, name) for name in names]
            with serving(script, samples.streams) as (url, _):
                steps = asyncio.run(ask(samples, url, len(script)))
            for name, sample, step in zip(names, script, steps, strict=True):
                sent = list(sample.stream or ()) if samples.streams else sample.body
                expected = sandline.normalize_step(provider, sent).model_dump(include=fields)
                assert step.model_dump(include=fields) == expected, f"{samples.name}, {name}"

    def test_P6_calls_go_back_unchanged_with_a_result_each(self, provider: str) -> None:
        def answer(step: AgentStep) -> list[Message]:
            numbered = enumerate(step.tool_calls)
            return [ToolResult(call_id=call.id, text=f"forecast-{n}") for n, call in numbered]

        for samples in provider_samples(provider):
            request = _second_request(provider, samples, "calls", answer)
            _assert_replayed(samples, "calls", request)
            counts = [json.dumps(request).count(f"forecast-{n}") for n in range(len(CALLS))]
            assert counts == [1, 1], (
                f"{samples.name}: each tool result must appear exactly once in {request!r}"
            )

    def test_P6_an_answer_goes_back_unchanged(self, provider: str) -> None:
        for samples in provider_samples(provider):
            _assert_replayed(
                samples, "text", _second_request(provider, samples, "text", _ask_again)
            )

    @pytest.mark.parametrize("scenario", ["malformed_beside_call", "cut_call", "calls", "blocked"])
    def test_P6_errors_and_unanswered_calls_stay_behind(self, provider: str, scenario: str) -> None:
        for samples in provider_samples(provider):
            sent = json.dumps(_second_request(provider, samples, scenario, _ask_again))
            for trace_of_reply in ("Paris", "Il fait"):
                assert trace_of_reply not in sent, (
                    f"{samples.name}: the reply must not be sent back, but is in {sent}"
                )
