"""The real SDK against the scripted endpoint."""

import asyncio

import pytest

import sandline
from sandline import AgentStep, SystemMessage, ToolCall, ToolResult, ToolSpec, UserMessage
from tests.support.gemini import KEY, SIGNATURE, Endpoint, Raw, calls, events, failure, reply, says

HELLO = [UserMessage(text="Hello")]
MODES = [
    {},
    pytest.param({"stream": True}, marks=pytest.mark.slow),
    {"api": "interactions"},
    pytest.param({"api": "interactions", "stream": True}, marks=pytest.mark.slow),
]


def connect(endpoint, **options):
    return sandline.open_model("gemini:gemini-2.5-flash", options=endpoint.options | options)


@pytest.mark.parametrize("mode", MODES, ids=str)
async def test_which_failures_are_retried(mode, monkeypatch):
    script = [
        *(failure(429, retry_delay="7.5s"), failure(503, headers={"Retry-After": "3"})),
        *(Raw(cut=True), Raw(b"<html>Bad gateway", 502)),
        failure(400, f"Bad key {KEY}"),
        failure(429, retry_delay="86400s"),
    ]
    delays, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: delays.append(seconds) or sleep(0))
    with Endpoint(*script) as endpoint:
        async with connect(endpoint, retries=3, **mode) as model:
            spent, refused, distant = [await model.step(HELLO) for _ in range(3)]
    assert [delay for delay in delays if delay][:2] == [7.5, 3]
    assert (spent.attempts, refused.attempts, distant.attempts) == (4, 1, 1)
    assert len(endpoint.requests) == 6
    assert "Bad gateway" in spent.error
    assert "Bad key [redacted]" in refused.error
    assert "86400 s" in distant.error


async def test_broken_streams_and_silence_are_error_steps():
    sse = {"Content-Type": "text/event-stream"}
    error = b'{\n"error": {"code": 499, "message": "Cancelled"}\n}\n'
    script = [
        Raw(events([says("First")]) + error, headers=sse),
        Raw(events([says("First")]), headers=sse, cut=True),
        Raw(events([says("First")]) + b'data: {"cand', headers=sse),
        Raw(hang=True),
    ]
    with Endpoint(*script) as endpoint:
        async with connect(endpoint, stream=True, retries=0) as model:
            steps = [await model.step(HELLO) for _ in range(3)]
        async with connect(endpoint, timeout=0.05) as model:
            steps.append(await model.step(HELLO))
    for step, word in zip(steps, ["Cancelled", "connection", "JSON", "timeout"], strict=True):
        assert word in step.error
    assert steps[0].text == steps[1].text == "First"


async def test_a_turn_goes_back_verbatim_and_a_pause_is_continued():
    call = {"id": "x", "name": "f", "args": {"snake_case": None, "deep": {"a_b": [None]}}}
    parts = [{"futurePart": {"a": 1}}, {"functionCall": call, "thoughtSignature": SIGNATURE}]
    script = reply(parts), says("One", "CONTINUATION", continuationToken="dG9r"), says(" two")
    tools = [ToolSpec(name="f")]
    with Endpoint(*script) as endpoint:
        async with connect(endpoint) as model:
            messages = [SystemMessage(text="Be brief"), *HELLO]
            messages += [await model.step(messages, tools), ToolResult(call_id="x", text="ok")]
            paused = await model.step(messages, tools)
            last = await model.step([*messages, paused], tools)
    assert (paused.stop_reason, last.stop_reason) == ("paused", "done")
    _, second, third = (request.body for request in endpoint.requests)
    assert second["contents"][1] == {"role": "model", "parts": parts}
    assert second["contents"][2]["parts"][0]["functionResponse"]["id"] == "x"
    assert second["systemInstruction"]["parts"] == [{"text": "Be brief"}]
    assert third == second | {"continuationToken": "dG9r"}


async def test_vertex_takes_another_providers_calls():
    foreign = AgentStep(stop_reason="tool_calls", tool_calls=[ToolCall(id="1", name="f")], turn=1)
    with Endpoint(says("Fine")) as endpoint:
        async with connect(endpoint, vertex=True) as model:
            step = await model.step([*HELLO, foreign, ToolResult(call_id="1", text="ok")])
    assert step.text == "Fine"
    assert "/publishers/google/models/" in endpoint.requests[0].path


async def test_interactions_store_nothing_and_know_a_malformed_call():
    refusal = Raw(b'{"error": {"code": "malformed_tool_call", "message": "Bad JSON"}}', 400)
    with Endpoint(refusal) as endpoint:
        async with connect(endpoint, api="interactions") as model:
            assert (await model.step(HELLO)).stop_reason == "malformed_tool_call"
    assert [request.body["store"] for request in endpoint.requests] == [False]


async def test_a_missing_key_is_named(monkeypatch):
    for name in ("GEMINI_API_KEY", "GOOGLE_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    with Endpoint() as endpoint, pytest.raises(sandline.InvalidRequest, match="GEMINI_API_KEY"):
        async with connect(endpoint, api_key=None, base_url=None):
            pass


async def test_the_environments_key_is_not_sent_to_another_url(monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    for name in ("GOOGLE_API_KEY", "GOOGLE_GEMINI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    with Endpoint() as endpoint:
        async with connect(endpoint, api_key=None, extra_body={"labels": {"a": "b"}}) as model:
            assert "api_key_env=GEMINI_API_KEY" in (await model.step(HELLO)).error
    assert KEY not in str(endpoint.requests[0].headers)
    assert endpoint.requests[0].body["labels"] == {"a": "b"}


async def test_a_proxys_key_is_not_given_to_google(monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    monkeypatch.delenv("GOOGLE_API_KEY", raising=False)
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", "http://127.0.0.1:1")
    options = {"base_url": "https://generativelanguage.googleapis.com", "vertex": False}
    async with sandline.open_model("gemini:m", options=options) as model:  # this sends nothing
        assert model._model._sdk._api_client.api_key != KEY


@pytest.mark.parametrize(("vertex", "other"), [(False, "VERTEX"), (True, "GEMINI")])
async def test_the_other_services_url_is_never_named_as_the_endpoint(vertex, other, monkeypatch):
    for service in ("GEMINI", "VERTEX"):
        monkeypatch.delenv(f"GOOGLE_{service}_BASE_URL", raising=False)
    monkeypatch.setenv(f"GOOGLE_{other}_BASE_URL", "http://127.0.0.1:1")
    options = {"api_key": KEY, "vertex": vertex}
    with pytest.raises(sandline.InvalidRequest, match=f"unset GOOGLE_{other}_BASE_URL"):
        async with sandline.open_model("gemini:m", options=options):
            pass
    for service in ("GEMINI", "VERTEX"):
        monkeypatch.setenv(f"GOOGLE_{service}_BASE_URL", f"http://127.0.0.1:1/{service}")
    async with sandline.open_model("gemini:m", options=options) as model:
        assert model.endpoint == "127.0.0.1:1"


def test_the_endpoint_refuses_what_gemini_refuses():
    first, second = calls(f={}, g={})["candidates"][0]["content"]["parts"]
    first["thoughtSignature"] = "skip_thought_signature_validator"
    f, g = ({"functionResponse": {"name": name}} for name in "fg")
    with Endpoint() as endpoint:

        def fault(*turns):
            return endpoint._check_contents({"contents": [{"parts": parts} for parts in turns]})

        assert fault([first, second], [f, g]) is None
        assert "thought_signature" in fault([second], [g])
        assert "do not match" in fault([first], [second], [f, g])
        assert "do not match" in fault([first, second], [f])
        assert "no function responses" in fault([first])
