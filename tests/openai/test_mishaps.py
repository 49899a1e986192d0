"""What the kernel makes of failed requests, with chat completions as the wire form."""

import pytest

import sandline
from sandline import Usage, UserMessage, normalize_step
from tests.support.chat import OpenAI, Raw, events, failure

HELLO = [UserMessage(text="Hello")]
CALL_BEGUN = {"choices": [{"delta": {"tool_calls": [{"function": {"name": "f"}}]}}], "model": "m"}
SPENT = {"usage": {"prompt_tokens": 7, "completion_tokens": 3}, "error": {"code": 503}}


async def ask(*script, **options):
    with OpenAI(*script) as endpoint:
        async with endpoint.model(max_retry_delay=0, **options) as model:
            return await model.step(HELLO)


@pytest.mark.parametrize(
    ("first", "usage"),
    [
        (failure(503), Usage(input_tokens=1000, output_tokens=100)),
        ([SPENT], Usage(input_tokens=1007, output_tokens=103)),
        (Raw(events([CALL_BEGUN]), cut=True), Usage()),
    ],
    ids=["refused", "counted", "cut inside a call"],
)
async def test_usage_covers_a_reply_that_was_begun_and_retried(first, usage):
    step = await ask(first, OpenAI.says("Hi"))
    assert (step.text, step.attempts, step.usage) == ("Hi", 2, usage)


@pytest.mark.parametrize(
    ("first", "meaning"),
    [
        (failure(501), "error"),
        (Raw(events([OpenAI.says("", "content_filter")]), cut=True), "blocked"),
        (Raw(events([OpenAI.calls(f="{")]), cut=True), "malformed_tool_call"),
    ],
)
async def test_a_verdict_is_not_retried(first, meaning):
    step = await ask(first, OpenAI.says("Hi"))
    assert (step.stop_reason, step.attempts) == (meaning, 1)


@pytest.mark.parametrize("refusal", [failure(401), failure(403), failure(400, "Bad API key")])
async def test_a_server_that_wants_the_withheld_key_is_explained(refusal, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    assert "api_key_env=OPENAI_API_KEY" in (await ask(refusal, api_key=None)).error
    assert "api_key_env" not in (await ask(refusal)).error
    assert "api_key_env" not in (await ask(failure(400), api_key=None)).error


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_nobody_is_told_to_set_a_key_that_is_set(provider, monkeypatch):
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", "for the proxy")
    monkeypatch.setenv(f"{provider.upper()}_BASE_URL", "http://127.0.0.1:1")
    # Opening sends nothing. A refusal would be explained as above.
    async with sandline.open_model(f"{provider}:m?base_url=https://api.{provider}.com") as model:
        assert model.endpoint is None


async def test_a_call_that_is_never_answered_is_never_sent_back():
    cut = normalize_step("openai", OpenAI.calls("length", f={}))
    with OpenAI(OpenAI.says("Hi")) as endpoint:
        async with endpoint.model(stream=True) as model:
            assert (await model.step([*HELLO, cut, *HELLO])).text == "Hi"
    sent = endpoint.requests[0].body
    assert [message["role"] for message in sent["messages"]] == ["user", "user"]
    assert sent["stream_options"] == {"include_usage": True}
