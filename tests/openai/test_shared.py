"""What holds for both the openai and the anthropic provider, through their real SDKs."""

import asyncio
import json

import pytest

import sandline
from sandline import UserMessage
from sandline_agent import Prices, read_trace, run_agent
from tests.support.chat import KEY, Anthropic, OpenAI, Raw, events, failure

HELLO = [UserMessage(text="Hello")]
LISTED = {"openai": "gpt-4o", "anthropic": "claude-sonnet-4-5"}


@pytest.fixture(params=[OpenAI, Anthropic])
def api(request, monkeypatch):
    for name in ("API_KEY", "AUTH_TOKEN", "BASE_URL"):
        monkeypatch.delenv(f"{request.param.provider.upper()}_{name}", raising=False)
    return request.param


@pytest.mark.parametrize("stream", [False, True])
async def test_the_loop_runs_a_tool_and_stops_at_a_malformed_call(api, stream, tmp_path):
    script = [
        api.calls(write_file={"path": "a", "content": "é"}, shell={"command": "cat a a"}),
        api.says("Done"),
        api.calls(shell="rm a"),
    ]
    settings = {"sandbox": f"local:{tmp_path}", "prices": Prices(input=1, output=10)}
    with api(*script) as endpoint:
        async with endpoint.model(stream=stream) as model:
            good = await run_agent("Go", model=model, trace=tmp_path / "trace", **settings)
            bad = await run_agent("Go", model=model, **settings)
    assert (good.status, good.answer, good.tool_calls) == ("completed", "Done", 2)
    assert good.cost.usd == pytest.approx(0.004)
    assert read_trace(tmp_path / "trace")[-1] == good
    assert "éé" in json.dumps(endpoint.requests[1].body, ensure_ascii=False)
    assert (bad.status, bad.stop_reason, bad.tool_calls) == ("error", "malformed_tool_call", 0)
    assert (len(endpoint.requests), endpoint.refusals) == (3, [])


async def test_only_the_kernel_retries(api, monkeypatch):
    busy = {"openai": {"code": 502}, "anthropic": {"type": "overloaded_error"}}[api.provider]
    script = [
        failure(429, headers={"Retry-After": "3"}),
        failure(503, headers={"Retry-After-Ms": "1500"}),
        *(Raw(cut=True), [{"error": busy}], Raw(b"<html>Bad gateway", 502)),
        failure(401, f"Bad key {KEY}"),
    ]
    delays, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: delays.append(seconds) or sleep(0))
    with api(*script) as endpoint:
        async with endpoint.model() as model:
            spent, refused = [await model.step(HELLO) for _ in range(2)]
    assert [delay for delay in delays if delay][:2] == [3, 1.5]
    assert (spent.attempts, refused.attempts, len(endpoint.requests)) == (5, 1, 6)
    assert "(502): <html>Bad gateway" in spent.error
    assert "Bad key [redacted]" in refused.error


async def test_broken_replies_and_silence_are_error_steps(api):
    begun = events(api.streamed(api.says("First"))[:-2])
    script = {
        "connection": Raw(begun, cut=True),
        "unfinished": Raw(begun + b"data: [DONE]\n\n"),
        "not JSON": Raw(begun + b'data: {"cho'),
        "Sign in": Raw(b"<html>Sign in</html>"),
        "connection to" if api is OpenAI else "(500)": Raw(b'{"error": {"mess', 500, cut=True),
    }
    with api(*script.values(), Raw(hang=True)) as endpoint:
        async with endpoint.model(stream=True, retries=0) as model:
            steps = [await model.step(HELLO) for _ in script]
        async with endpoint.model(timeout=0.05) as model:
            steps.append(await model.step(HELLO))
    for step, words in zip(steps, [*script, "timeout"], strict=True):
        assert words in step.error
    assert [step.text for step in steps[:3]] == ["First"] * 3


async def test_the_environments_secrets_go_only_to_the_environments_url(api, monkeypatch):
    prefix = api.provider.upper()
    for name in ("API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"{prefix}_{name}", "secret")
    monkeypatch.setenv(f"{prefix}_CUSTOM_HEADERS", "X-Pass: secret\nauthorization: secret\n\n")
    monkeypatch.setenv("OTHER_KEY", "other\n")
    with api(*[api.says("Hi")] * 3) as endpoint:

        async def headers(**options):
            async with endpoint.model(api_key=None, **options) as model:
                step = await model.step(HELLO)
            assert (step.text, step.endpoint) == ("Hi", endpoint.url.split("/")[2])
            return endpoint.requests[-1].headers

        bare, named = await headers(), await headers(api_key_env="OTHER_KEY")
        monkeypatch.setenv(f"{prefix}_BASE_URL", endpoint.url)
        usual = await headers(base_url=None)
    assert "secret" not in str([bare, named])
    assert (bare.get("authorization"), named["authorization"]) == (None, "Bearer other")
    assert (usual["authorization"], usual["x-pass"]) == ("Bearer secret", "secret")


async def test_a_custom_endpoint_is_not_priced_as_the_vendor(api, tmp_path):
    with api(api.says("Done")) as endpoint:
        async with endpoint.model(LISTED[api.provider]) as model:
            result = await run_agent("Go", model=model, sandbox=f"local:{tmp_path}")
    assert (result.status, result.cost) == ("completed", None)


async def test_a_missing_key_is_named(api):
    with pytest.raises(sandline.InvalidRequest, match=f"{api.provider.upper()}_API_KEY"):
        async with sandline.open_model(f"{api.provider}:m"):
            pass
