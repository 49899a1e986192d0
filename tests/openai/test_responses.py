"""The Responses API, and when it is chosen."""

import pytest

from sandline import SystemMessage, ToolResult, ToolSpec, Usage, UserMessage, normalize_step
from sandline._models.credentials import model_request
from sandline_openai import _provider
from sandline_openai._endpoint import uses_responses
from tests.support.chat import OpenAI, Responses, failure

HELLO, TOOLS = [UserMessage(text="Hello")], [ToolSpec(name="f")]
says, calls, reply = Responses.says, Responses.calls, Responses.reply
COMMENT = says("Looking.", phase="commentary")["output"]


def incomplete(reason):
    return calls(f={}) | {"status": "incomplete", "incomplete_details": {"reason": reason}}


def failed(code):
    return reply([], "failed", error={"code": code, "message": "No"})


@pytest.mark.parametrize(
    ("body", "meaning"),
    [
        (incomplete("max_output_tokens"), "length"),
        (incomplete("max_messages"), "length"),
        (incomplete("reasoning_deadline_exceeded"), "length"),
        (incomplete("content_filter"), "blocked"),
        *((incomplete(reason), "error") for reason in ("steered", "new", None)),
        *((says("Hi") | {"status": s}, "error") for s in ("cancelled", "queued", "in_progress")),
        (failed("server_error"), "error"),
        (failed("bio_policy"), "blocked"),
        (failed("context_length_exceeded"), "context_overflow"),
        (says("Half", status="incomplete"), "error"),
        (
            reply([{"type": "message", "content": [{"type": "refusal", "refusal": "No"}]}]),
            "blocked",
        ),
        (reply(COMMENT), "paused"),
        (reply([*COMMENT, {"type": "custom_tool_call"}]), "error"),
    ],
)
def test_what_is_no_answer(body, meaning):
    step = normalize_step("openai", body)
    assert step.stop_reason == meaning
    assert normalize_step("openai", Responses.streamed(body)) == step


def test_commentary_is_no_part_of_the_answer_but_goes_back():
    items = COMMENT + says("4", phase="final_answer")["output"]
    step = normalize_step("openai", reply(items))
    assert (step.text, step.reasoning, step.turn) == ("4", "Looking.", items)


def test_usage():
    details = {"cached_tokens": 3, "cache_write_tokens": 2}
    usage = {"input_tokens": 9, "input_tokens_details": details, "output_tokens": 1}
    expected = Usage(input_tokens=9, cached_tokens=3, cache_write_tokens=2, output_tokens=1)
    assert normalize_step("openai", says("Hi") | {"usage": usage}).usage == expected


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("signed", [False, True])
async def test_reasoning_goes_back_only_with_its_content(stream, signed):
    first = calls(f={})
    if not signed:
        del first["output"][0]["encrypted_content"]
    options = {"stream": stream, "reasoning_effort": "low", "max_output_tokens": 500}
    with Responses(first, says("Done")) as endpoint:
        async with endpoint.model(**options) as model:
            step = await model.step(HELLO, TOOLS)
            result = ToolResult(call_id="call_f", text="4")
            last = await model.step([SystemMessage(text="Be brief"), *HELLO, step, result], TOOLS)
    sent = endpoint.requests[1].body
    assert (last.text, sent["store"], sent["instructions"]) == ("Done", False, "Be brief")
    assert (sent["reasoning"], sent["max_output_tokens"]) == ({"effort": "low"}, 500)
    assert (sent["input"][1:-1] == first["output"]) == signed


@pytest.mark.parametrize(("one", "other"), [(OpenAI, Responses), (Responses, OpenAI)])
async def test_a_conversation_moves_between_the_apis(one, other):
    step = normalize_step("openai", one.calls(f={"a": 1}))
    history = [*HELLO, step, ToolResult(call_id=step.tool_calls[0].id, text="4")]
    with other(other.says("Done")) as endpoint:
        async with endpoint.model() as model:
            assert (await model.step(history, TOOLS)).text == "Done"


async def test_a_reply_that_used_up_the_limit_is_cut_whatever_its_status():
    with Responses(says("Half"), calls(f={})) as endpoint:
        async with endpoint.model(max_output_tokens=100) as model:
            steps = [await model.step(HELLO, TOOLS) for _ in range(2)]
    assert [(s.stop_reason, s.finish_reason) for s in steps] == [("length", "completed")] * 2


async def test_failures_with_http_200_are_retried():
    flat = {"type": "error", "code": "rate_limit_exceeded", "message": "Slow down"}
    with Responses(failed("server_error"), [flat], failed("invalid_prompt")) as endpoint:
        async with endpoint.model(stream=True, max_retry_delay=0) as model:
            step = await model.step(HELLO)
    assert (step.attempts, "invalid_prompt" in step.error) == (3, True)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("gpt-4.1", {}, False),
        ("gpt-5", {"reasoning_effort": "low"}, False),
        ("gpt-5.4", {}, False),
        ("gpt-5.4-mini", {"reasoning_effort": "low"}, True),
        ("gpt-5.6", {}, True),
        ("gpt-5.10", {}, True),
        ("gpt-6", {}, True),
        ("gpt-5-codex", {}, True),
        ("gpt-5.6", {"reasoning_effort": "none"}, False),
        ("gpt-5.6", {"api": "chat_completions"}, False),
        ("gpt-5.6", {"base_url": "http://localhost/v1"}, False),
    ],
)
def test_it_is_chosen_only_for_openais_models_that_need_it(name, options, expected, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    request = model_request(_provider, name, _provider.options_model(**options))
    assert uses_responses(request) == expected


async def test_a_server_that_needs_it_is_explained():
    with OpenAI(failure(400, "Function tools with reasoning_effort are not supported")) as endpoint:
        async with endpoint.model() as model:
            assert "api=responses" in (await model.step(HELLO, TOOLS)).error
