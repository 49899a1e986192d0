"""Normalising, and the real SDK against the scripted endpoint."""

import typing

import pytest
from anthropic import types

from sandline import (
    AgentStep,
    SystemMessage,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
    UserMessage,
    normalize_step,
)
from sandline_anthropic._reply import STOP_REASONS
from sandline_contract._provider.samples import provider_samples
from tests.support import bodies
from tests.support.chat import Anthropic

says, calls, reply, streamed = Anthropic.says, Anthropic.calls, Anthropic.reply, Anthropic.streamed
HELLO = [UserMessage(text="Hello")]
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"q": "x"}}
UNUSUAL = {
    "end-turn-empty-content.json": "empty",
    "error-400.json": "error",
    "max-tokens-text.json": "length",
    "refusal.json": "blocked",
}


def anthropic(body):
    return normalize_step("anthropic", body)


@pytest.mark.parametrize("name", bodies.collected("anthropic"))
def test_a_collected_body(name):
    usual = "tool_calls" if bodies.EXPECTED[name]["tool_calls_in_body"] else "done"
    bodies.check(name, UNUSUAL.get(name.removeprefix("anthropic/"), usual))


def test_every_word_of_the_sdk_is_mapped_and_only_normal_ones_offer_a_call():
    words = set(typing.get_args(types.StopReason))
    assert "tool_use" in words
    assert words <= STOP_REASONS.keys()
    offering = {word for word in words if anthropic(calls(word, f={})).tool_calls}
    assert offering == {"tool_use", "end_turn", "stop_sequence"}


def test_an_answer_that_broke_its_schema_or_was_refused_says_so():
    assert anthropic(says("{", "schema_enforcement_failed")).stop_reason == "error"
    assert (
        "Cyber" in anthropic(reply([], "refusal") | {"stop_details": {"category": "Cyber"}}).error
    )


def test_streamed_arguments_may_be_empty_but_not_cut():
    *before, first, second, stop, delta, end = streamed(calls(f={"city": "Paris"}))
    assert anthropic([*before, stop, delta, end]).tool_calls[0].arguments == {}
    for events in ([first, stop], [first, second], []):
        assert anthropic([*before, *events, delta, end]).stop_reason == "malformed_tool_call"


def test_a_stream_out_of_order_is_an_error():
    events = streamed(says("Hello there"))
    refusal = {"type": "message_delta", "delta": {"stop_reason": "refusal"}}
    for broken in (events[:3] + events, events[:1] + events[2:], [*events, refusal]):
        assert anthropic(broken).stop_reason == "error"


def test_an_unfinished_stream_has_no_count_of_output():
    usage = anthropic(streamed(says("Hi"))[:-2]).usage
    assert (usage.input_tokens, usage.output_tokens) == (1000, None)


def test_sdk_objects_give_the_same_step():
    body = provider_samples("anthropic")[0].replies["calls"].body
    assert anthropic(types.Message.construct(**body)) == anthropic(body)
    assert anthropic(body).usage.cache_write_tokens == 25


@pytest.mark.parametrize("stream", [False, True])
async def test_a_server_tool_is_not_offered_and_its_pause_is_continued(stream):
    search = {"type": "web_search_20250305", "name": "web_search"}
    options = {"stream": stream, "extra_body": {"tools": [search]}}
    with Anthropic(reply([SEARCH], "pause_turn"), says("Found")) as endpoint:
        async with endpoint.model(**options) as model:
            paused = await model.step(HELLO, [ToolSpec(name="f")])
            last = await model.step([*HELLO, paused])
    assert (paused.stop_reason, last.stop_reason) == ("paused", "done")
    first, second = (request.body for request in endpoint.requests)
    assert [tool["name"] for tool in first["tools"]] == ["f", "web_search"]
    assert second["messages"][-1] == {"role": "assistant", "content": [SEARCH]}


async def test_what_the_api_would_refuse_is_not_sent_back():
    cut = anthropic(reply([{"type": "thinking", "thinking": "H", "signature": ""}], "max_tokens"))
    blank = calls(f={})
    blank["content"].insert(1, {"type": "text", "text": ""})
    foreign = AgentStep(
        stop_reason="tool_calls", tool_calls=[ToolCall(id="f:0", name="f")], text=" "
    )
    messages = [SystemMessage(text="Be brief"), *HELLO, cut, *HELLO]
    for step in (anthropic(blank), foreign, foreign):
        messages += [step, ToolResult(call_id=step.tool_calls[0].id, text="", is_error=True)]
    options = {"thinking": "2048", "effort": "low", "cache": True, "temperature": 1}
    with Anthropic(says("Fine")) as endpoint:
        async with endpoint.model(max_output_tokens=64000, **options) as model:
            assert (await model.step(messages)).text == "Fine", endpoint.refusals
    assert endpoint.requests[0].body | {"messages": None} == {
        "model": "scripted",
        "system": "Be brief",
        "messages": None,
        "max_tokens": 64000,
        "temperature": 1,
        "thinking": {"type": "enabled", "budget_tokens": 2048},
        "output_config": {"effort": "low"},
        "cache_control": {"type": "ephemeral"},
    }


def test_zeros_that_a_proxy_fills_in_are_no_count():
    zeros = {"input_tokens": 0, "cache_read_input_tokens": 0, "output_tokens": 0}
    assert anthropic(says("Hi") | {"usage": zeros}).usage == Usage()


@pytest.mark.parametrize("filler", [None, 0])
def test_a_last_event_that_does_not_know_the_input_leaves_its_count(filler):
    *events, delta, end = streamed(says("Hi"))
    delta = delta | {"usage": {"input_tokens": filler, "output_tokens": 100}}
    assert anthropic([*events, delta, end]) == anthropic(says("Hi"))


def test_input_may_turn_out_to_be_all_cached():
    *events, delta, end = streamed(says("Hi"))
    delta = delta | {"usage": {"input_tokens": 0, "cache_read_input_tokens": 1000}}
    assert anthropic([*events, delta, end]).usage.input_tokens == 1000


def test_text_that_was_never_closed_and_a_pause_after_a_call_are_errors():
    unclosed = [event for event in streamed(says("Hi")) if event["type"] != "content_block_stop"]
    assert anthropic(unclosed).stop_reason == "error"
    assert anthropic(calls("pause_turn", f={})).stop_reason == "error"


async def test_another_providers_turn_and_an_error_with_no_text_are_rewritten():
    foreign = anthropic(calls(f={})).model_copy(update={"provider": "other"})
    failed = ToolResult(call_id="toolu_f", text="", is_error=True)
    with Anthropic(says("Fine")) as endpoint:
        async with endpoint.model() as model:
            await model.step([*HELLO, foreign, failed])
    _, turn, results = endpoint.requests[0].body["messages"]
    assert [block["type"] for block in turn["content"]] == ["tool_use"]
    assert results["content"][0]["content"] == "Error"
