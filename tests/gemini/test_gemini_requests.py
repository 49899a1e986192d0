"""The real SDK against the scripted endpoint."""

import pytest

import sandline
from sandline import ToolResult, UserMessage
from tests.support.gemini import KEY, Endpoint, Raw, calls, failure, says

HELLO = [UserMessage(text="Hello")]


async def ask(endpoint, messages=HELLO, **options):
    async with sandline.open_model("gemini:m", options=endpoint.options | options) as model:
        return await model.step(messages)


@pytest.mark.parametrize("stream", [False, True])
async def test_parallel_calls_go_back_as_the_endpoint_demands(stream):
    with Endpoint(calls(("f", {"n": 1}), ("f", {"n": 2})), says("Done")) as endpoint:
        step = await ask(endpoint, stream=stream)
        results = [ToolResult(call_id=c.id, text=str(c.arguments["n"])) for c in step.tool_calls]
        last = await ask(endpoint, [*HELLO, step, *reversed(results)], stream=stream)
    assert (last.text, endpoint.refusals) == ("Done", [])
    assert endpoint.requests[1].results == [{"output": "1"}, {"output": "2"}]


async def test_the_endpoint_refuses_a_call_without_its_signature():
    with Endpoint(calls(f={}), says("Done")) as endpoint:
        step = await ask(endpoint)
        del step.turn["parts"][0]["thoughtSignature"]
        last = await ask(
            endpoint, [*HELLO, step, ToolResult(call_id=step.tool_calls[0].id, text="")]
        )
    assert "thought_signature" in last.error


async def test_rate_limits_and_server_errors_are_retried_with_the_servers_delay(caplog):
    script = [failure(429, retry_delay="0.1s"), failure(503, headers={"Retry-After": "0"})]
    with Endpoint(*script, says("Done")) as endpoint:
        step = await ask(endpoint)
    assert (step.text, step.attempts) == ("Done", 3)
    assert "again in 0.1 s" in caplog.text
    assert "again in 0.0 s" in caplog.text


@pytest.mark.parametrize(
    ("answer", "options", "words"),
    [
        (failure(400, f"Bad key {KEY}"), {}, "Bad key [redacted]"),
        (failure(500), {"retries": 0}, "It failed"),
        (failure(429, retry_delay="3600s"), {}, "max_retry_delay"),
        (Raw(b"<html>"), {}, "not JSON"),
        (Raw(b'{"candidates": [', cut=True), {"retries": 0}, "connection"),
        (Raw(hang=True), {"timeout": 3}, "timeout of 3 s"),
    ],
    ids=["refused", "no-retries", "long-delay", "not-json", "cut", "hung"],
)
async def test_a_request_that_fails_is_an_error_step(answer, options, words):
    with Endpoint(answer, says("Never asked for")) as endpoint:
        step = await ask(endpoint, **options)
    assert (step.stop_reason, len(endpoint.script) > 0) == ("error", True)
    assert words in step.error


async def test_the_sdks_variables_are_honoured_and_a_missing_key_is_named(monkeypatch):
    for name in ("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENAI_USE_VERTEXAI"):
        monkeypatch.delenv(name, raising=False)
    with Endpoint(says("Hi")) as endpoint:
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", endpoint.url)
        with pytest.raises(sandline.InvalidRequest, match="GEMINI_API_KEY"):
            async with sandline.open_model("gemini:m"):
                pass
        monkeypatch.setenv("GEMINI_API_KEY", KEY)
        async with sandline.open_model("gemini:m") as model:
            assert (await model.step(HELLO)).text == "Hi"


@pytest.mark.parametrize("stream", [False, True])
async def test_an_error_beside_a_finished_answer_is_an_error(stream):
    with Endpoint(says("Partial") | {"error": {"message": "It broke"}}) as endpoint:
        assert "It broke" in (await ask(endpoint, stream=stream)).error


async def test_a_retried_requests_tokens_are_counted():
    broken = [says("Half", finish=None), {"error": {"code": 503, "message": "Busy"}}]
    with Endpoint(broken, says("Done")) as endpoint:
        step = await ask(endpoint, stream=True, max_retry_delay=0)
    assert (step.text, step.usage.input_tokens, step.usage.output_tokens) == ("Done", 2000, 200)
