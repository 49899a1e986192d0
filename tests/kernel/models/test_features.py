"""Images, tool_choice, headers, call ids and live text, on every API through its real SDK."""

import base64
import json
import threading
from contextlib import asynccontextmanager
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest

import sandline
from sandline import AgentStep, Image, ToolCall, ToolResult, ToolSpec, UserMessage
from sandline._core import discovery
from sandline.plugin import ModelOptions, RawReply, hookimpl
from sandline_contract._provider.samples import provider_samples
from tests.support import gemini
from tests.support.chat import Anthropic, OpenAI, Raw, Responses, events, failure

HELLO, TOOLS = [UserMessage(text="Hello")], [ToolSpec(name="weather")]
IMAGE = Image(data=b"\x89PNG\xfb\xff", media_type="image/png")
DATA = base64.b64encode(IMAGE.data).decode()
URL = f"data:image/png;base64,{DATA}"
APIS = {
    "chat completions": ("openai", OpenAI),
    "responses": ("openai", Responses),
    "messages": ("anthropic", Anthropic),
    "generate_content": ("gemini", gemini.Endpoint),
    "interactions": ("gemini", gemini.Endpoint),
}
every_api = pytest.mark.parametrize("api", APIS)


def samples(api):
    return next(each for each in provider_samples(APIS[api][0]) if each.name == api)


def sample(api, scenario):
    """The reply, signed as the stand-ins expect."""
    text = json.dumps(samples(api).replies[scenario].body)
    return json.loads(text.replace("c2lnbmVk+/+/", gemini.SIGNATURE))


def streamed(api, scenario="text", **how):
    body = events(samples(api).replies[scenario].stream)
    return Raw(body, headers={"Content-Type": "text/event-stream"}, **how)


@asynccontextmanager
async def opened(api, *script, query="", **options):
    provider, stand_in = APIS[api]
    with stand_in(*script) as endpoint:
        own = {"api": api} if provider == "gemini" else {}
        options = endpoint.options | own | {"base_url": endpoint.url + query} | options
        async with sandline.open_model(f"{provider}:m", options=options) as model:
            yield model, endpoint.requests
    assert endpoint.refusals == []


def pieces(value):
    yield value
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from pieces(inner)


SOURCE = {"type": "base64", "media_type": "image/png", "data": DATA}
IMAGES = {
    "chat completions": ({"type": "image_url", "image_url": {"url": URL}}, "content"),
    "responses": ({"type": "input_image", "image_url": URL, "detail": "auto"}, "output"),
    "messages": ({"type": "image", "source": SOURCE}, "content"),
    "generate_content": ({"inlineData": {"mimeType": "image/png", "data": DATA}}, "parts"),
    "interactions": ({"type": "image", "mime_type": "image/png", "data": DATA}, "result"),
}


@every_api
async def test_images_in_a_message_and_in_a_result(api):
    messages = [UserMessage(text="", images=[IMAGE])]
    async with opened(api, sample(api, "calls"), sample(api, "text")) as (model, requests):
        step = await model.step(messages, TOOLS)
        first, second = (call.id for call in step.tool_calls)
        results = [
            ToolResult(call_id=first, text="Seen", images=[IMAGE, IMAGE]),
            ToolResult(call_id=second, text="Plain"),
        ]
        last = await model.step([*messages, step, *results], TOOLS)
    assert (model.takes_images, last.stop_reason) == (True, "done")
    part, field = IMAGES[api]
    assert [list(pieces(request.body)).count(part) for request in requests] == [1, 3]
    lists = [p[field] for p in pieces(requests[1].body) if isinstance(p, dict) and field in p]
    assert [part, part] in [each[-2:] for each in lists if isinstance(each, list)]


def mode(name, **more):
    return {"functionCallingConfig": {"mode": name, **more}}


CHOICES = {
    "chat completions": [
        "auto",
        "none",
        "required",
        {"type": "function", "function": {"name": "weather"}},
    ],
    "responses": ["auto", "none", "required", {"type": "function", "name": "weather"}],
    "messages": [
        {"type": "auto"},
        {"type": "none"},
        {"type": "any"},
        {"type": "tool", "name": "weather"},
    ],
    "generate_content": [
        *map(mode, ["AUTO", "NONE", "ANY"]),
        mode("ANY", allowedFunctionNames=["weather"]),
    ],
    "interactions": [
        "auto",
        "none",
        "any",
        {"allowed_tools": {"mode": "any", "tools": ["weather"]}},
    ],
}


@every_api
async def test_tool_choice(api):
    async with opened(api, *[sample(api, "text")] * 6) as (model, requests):
        for choice in ("auto", "none", "required", "weather", None):
            await model.step(HELLO, TOOLS, tool_choice=choice)
        await model.step(HELLO, tool_choice="none")
        for choice, tools in (("wether", TOOLS), ("required", [])):
            with pytest.raises(sandline.InvalidRequest, match="tool_choice"):
                await model.step(HELLO, tools, tool_choice=choice)
    bodies = [request.body.get("generation_config", request.body) for request in requests]
    assert [b.get("tool_choice", b.get("toolConfig")) for b in bodies] == [
        *CHOICES[api],
        None,
        None,
    ]


@every_api
async def test_extra_tools_add_to_the_callers(api):
    extra = {"googleSearch": {}} if api == "generate_content" else {"type": "web_search"}
    async with opened(api, sample(api, "text"), extra_body={"tools": [extra]}) as (model, requests):
        await model.step(HELLO, TOOLS)
    own, added = requests[0].body["tools"]
    assert ("weather" in pieces(own), added) == (True, extra)


@every_api
async def test_headers_and_a_query_are_sent_and_headers_stay_secret(api):
    headers = '{"X-Gate": "gate-0123456789", "proxy-authorization": "Bearer pass-0123456789"}'
    refusal = failure(403, "Bad gate-0123456789 and pass-0123456789")
    async with opened(api, refusal, query="?a=b%20c", extra_headers=headers) as (model, requests):
        step = await model.step(HELLO)
    assert requests[0].headers["x-gate"] == "gate-0123456789"
    assert parse_qsl(urlsplit(requests[0].path).query) == [("a", "b c")]
    assert "Bad [redacted] and [redacted]" in step.error
    assert model.secrets.redact("pass-0123456789") == "[redacted]"
    assert "0123" not in repr(ModelOptions(extra_headers=headers).extra_headers)


@pytest.mark.parametrize("headers", [{"A": "hush\n"}, {"A b": "hush"}, "A: hush", {"A": ["hush"]}])
async def test_a_bad_header_is_refused_unquoted(headers):
    with pytest.raises(sandline.InvalidRequest, match="option 'extra_headers'") as caught:
        async with opened("messages", extra_headers=headers):
            pass
    assert "hush" not in str(caught.value)


@every_api
async def test_call_ids_are_unique_in_a_conversation(api):
    def answered(step):
        return [step, *(ToolResult(call_id=call.id, text="Sunny") for call in step.tool_calls)]

    async with opened(api, *[sample(api, "calls")] * 3) as (model, requests):
        first = await model.step(HELLO, TOOLS)
        second = await model.step([*HELLO, *answered(first)], TOOLS)
        await model.step([*HELLO, *answered(first), *answered(second), *answered(first)], TOOLS)
    assert len({call.id for step in (first, second) for call in step.tool_calls}) == 4
    sent = list(pieces(requests[2].body))
    if api != "generate_content":  # which has no ids here
        assert [sent.count(c.id) for c in (*first.tool_calls, *second.tool_calls)] == [2] * 4


@every_api
async def test_text_is_passed_on_before_the_reply_ends(api):
    heard, texts = threading.Event(), []
    reply = streamed(api)
    reply.pause = reply.body.index(b"\r\n\r\n", reply.body.index(b"Il fa")) + 4, heard
    async with opened(api, reply, retries=0) as (model, _):
        step = await model.step(HELLO, on_text=lambda text: (texts.append(text), heard.set()))
    assert (step.stop_reason, len(texts), "".join(texts)) == ("done", 2, "Il fait beau ☀")


@every_api
async def test_an_error_in_the_callback_is_the_callers(api):
    async with opened(api, streamed(api)) as (model, _):
        with pytest.raises(ZeroDivisionError):
            await model.step(HELLO, on_text=lambda text: 1 / 0)


async def test_a_retry_starts_the_text_again():
    api, texts = "chat completions", []
    script = streamed(api, "unfinished_stream", cut=True), streamed(api)
    async with opened(api, *script, max_retry_delay=0) as (model, _):
        step = await model.step(HELLO, on_text=texts.append)
    assert (step.attempts, "".join(texts)) == (2, step.text * 2)


@pytest.mark.parametrize("options", [{"stream": False}, {"token_ids": True}, {"logprobs": True}])
async def test_text_comes_whole_where_streaming_is_unwanted_or_unsafe(options):
    texts = []
    async with opened("chat completions", OpenAI.says("Hello there"), **options) as (model, sent):
        await model.step(HELLO, on_text=texts.append)
    assert (texts, "stream" in sent[0].body) == (["Hello there"], False)


async def test_live_text_has_no_tagged_thought_and_no_half_character():
    texts = []
    deltas = [{"content": letter} for letter in "<think>Hm.</think>\n<b>\ud83d"] + [
        {"content": "\ude00"}
    ]
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    chunks[-1]["choices"][0]["finish_reason"] = "stop"
    async with opened("chat completions", chunks) as (model, _):
        step = await model.step(HELLO, on_text=texts.append)
    assert (texts, step.text) == (list("<b>😀"), "<b>😀")


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_events_are_announced_however_the_bytes_are_split(end):
    body = b'event: a\ndata: {"n": 1}\n\n: ping\n\ndata: {"n": 2}\n\n'.replace(b"\n", end)
    for size in range(1, len(body)):
        chunks = []
        reply = RawReply(list, on_chunk=chunks.append)
        for start in range(0, len(body), size):
            reply.feed(body[start : start + size])
        assert chunks == [{"n": 1}, {"n": 2}]


@pytest.fixture
def plain(monkeypatch):
    """A provider that declares no features. Its `seen` lists the histories that it was given."""

    class Plugin:
        seen = []  # noqa: RUF012

        @hookimpl
        def sandline_normalize_step(self, request):
            return AgentStep(stop_reason="done", text=request.body)

        @hookimpl
        @asynccontextmanager
        async def sandline_model(self, request):
            yield SimpleNamespace(step=self.step)

        async def step(self, messages, tools):
            self.seen.append(messages)
            return AgentStep(
                stop_reason="tool_calls", text="Hi", tool_calls=[ToolCall(id="c1", name="f")]
            )

    plugin = Plugin()
    monkeypatch.setattr(discovery, "load", lambda kind, name: plugin)
    return plugin


async def test_a_provider_is_never_given_what_it_has_not_declared(plain):
    texts = []
    async with sandline.open_model("plain:m") as model:
        step = await model.step(HELLO, TOOLS, on_text=texts.append)
        history = [*HELLO, *[step, ToolResult(call_id="c1", text="")] * 2]
        assert (await model.step(history, TOOLS)).tool_calls[0].id == "c1"
        shown = ToolResult(call_id="c1", text="", images=[IMAGE])
        for messages in ([UserMessage(text="", images=[IMAGE])], [*HELLO, step, shown]):
            with pytest.raises(sandline.Unsupported, match="images"):
                await model.step(messages)
        with pytest.raises(sandline.Unsupported, match="tool_choice"):
            await model.step(HELLO, TOOLS, tool_choice="required")
    with pytest.raises(sandline.Unsupported, match="extra_headers"):
        async with sandline.open_model('plain:m?extra_headers={"A":"b"}'):
            pass
    assert (model.takes_images, texts, plain.seen) == (False, ["Hi"], [HELLO, history])


async def test_a_provider_keeps_its_own_option_for_headers(plain):
    class Own(ModelOptions):
        extra_headers: str = ""

    plain.options_model = Own
    async with sandline.open_model("plain:m?extra_headers=A:b") as model:
        assert (await model.step(HELLO)).text == "Hi"
