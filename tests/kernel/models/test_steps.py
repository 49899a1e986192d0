"""The guarantees that every provider gets from the kernel."""

from types import SimpleNamespace

import pytest

import sandline
from sandline import AgentStep, SystemMessage, ToolCall, ToolResult, Usage, UserMessage
from sandline._models.credentials import model_request
from sandline._models.history import replayable
from sandline._models.reply import decode
from sandline.plugin import CallDraft, ModelOptions, Secrets, StepDraft

HELLO = UserMessage(text="Hello")
CALLING = AgentStep(
    stop_reason="tool_calls", tool_calls=[ToolCall(id=n, name="f") for n in "ab"], provider="p"
)
A, B = (ToolResult(call_id=n, text=n) for n in "ab")


def build(**content):
    draft = StepDraft(turn={"own": 1}, **content)
    draft.finish("stop", {"stop": "done"})
    return draft.build()


@pytest.mark.parametrize(
    "arguments",
    ['{"a": ', "[]", '{"a": NaN}', '{"a": "\\ud800"}', '{"a":' * 5000, 7],
    ids=["cut", "array", "nan", "surrogate", "deep", "number"],
)
def test_one_bad_call_spoils_the_step(arguments):
    step = build(calls=[CallDraft("good"), CallDraft("bad", arguments=arguments)])
    assert (step.stop_reason, step.tool_calls, step.turn) == ("malformed_tool_call", (), None)


def test_calls_get_ids_of_their_own():
    step = build(calls=[CallDraft("f", id) for id in ("call_2", None, "call_2", "")])
    assert len({call.id for call in step.tool_calls}) == 4


def test_a_split_surrogate_pair_is_joined():
    assert build(text=["\ud83d", "\ude00", "\ud800"]).text == "😀\ufffd"


@pytest.mark.parametrize(
    "fields",
    [
        {"stop_reason": "tool_calls"},
        {"stop_reason": "length", "tool_calls": CALLING.tool_calls},
        {"stop_reason": "empty"},
        {"stop_reason": "done", "error": "why"},
    ],
)
def test_a_step_cannot_contradict_itself(fields):
    with pytest.raises(ValueError, match="exactly when"):
        AgentStep(**fields)


def test_history_is_put_in_order_without_errors_or_unanswered_calls():
    failed = AgentStep(stop_reason="blocked", error="no", text="half")
    system = SystemMessage(text="Be brief")
    messages = [HELLO, failed, CALLING, system, CALLING, B, A]
    assert replayable(messages, "p") == [system, HELLO, CALLING, A, B]


@pytest.mark.parametrize("tail", [[A], [CALLING, A], [CALLING, A, A, B], ["text"]])
def test_a_broken_history_is_refused(tail):
    with pytest.raises(sandline.InvalidRequest):
        replayable([HELLO, *tail], "p")


@pytest.mark.parametrize("model", ["gemini", "gemini:", ":x", "", None])
async def test_a_model_names_its_provider(model):
    with pytest.raises(sandline.InvalidRequest, match="PROVIDER:NAME"):
        async with sandline.open_model(model):
            pass


def test_a_key_is_known_under_any_name(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "EMPTY")
    monkeypatch.setenv("MY_HEADER", "Bearer long-enough-key")
    secrets = Secrets(["long-enough-key"])
    assert {"OPENAI_API_KEY", "MY_HEADER"} <= set(secrets.variables())
    assert secrets.redact("EMPTY long-enough-key") == "EMPTY [redacted]"


VENDOR = SimpleNamespace(key_variables=["K"], url_variables=["U"], vendor_domain="api.example")


@pytest.mark.parametrize(
    ("variable", "option", "has_key", "endpoint"),
    [
        ("", None, True, None),
        ("", "https://eu.api.example/v1", True, None),
        ("", "http://api.example/v1", False, "api.example"),
        ("", "https://notapi.example", False, "notapi.example"),
        ("", "https://api.example:pw@other.example:8/api.example", False, "other.example:8"),
        ("http://[::1]:8/v1", None, True, "[::1]:8"),
        ("https://Proxy.example/a", "https://proxy.example:443/b", True, "proxy.example"),
        ("http://localhost:8", "http://localhost:9", False, "localhost:9"),
        ("https://proxy.example", "https://api.example", False, None),
    ],
)
def test_where_the_environments_key_may_go(variable, option, has_key, endpoint, monkeypatch):
    monkeypatch.setenv("K", "key")
    monkeypatch.setenv("U", variable)
    request = model_request(VENDOR, "m", ModelOptions(base_url=option))
    assert (bool(request.api_key), request.endpoint) == (has_key, endpoint)


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("base_url=http://me:hush@host:port", "base_url must be a URL"),
        ("api_key=hush%0Aa", "printable ASCII"),
        ("api_key_env=hush", "not set"),
        ("api_key=hush&api_key_env=PATH", "not both"),
        ("extra_body={hush", "JSON object"),
    ],
)
async def test_a_bad_option_is_named_but_not_quoted(query, named):
    with pytest.raises(sandline.InvalidRequest, match=named) as raised:
        async with sandline.open_model(f"openai:m?{query}"):
            pass
    assert "hush" not in str(raised.value)


@pytest.mark.parametrize(
    ("body", "chunks"),
    [
        (b'\xef\xbb\xbf {"a": 1}', [{"a": 1}]),
        (b'[{"a": 1}, {}]', [{"a": 1}, {}]),
        (b': hi\r\n\r\nevent: x\rid: 1\rdata: {"a":\rdata:1}\r\rdata: [DONE]', [{"a": 1}]),
        ('data: {"a": "\u2028\x85"}'.encode(), [{"a": "\u2028\x85"}]),
        (b'data: {}\n\n{\n"error": 1\n}', [{}, {"error": 1}]),
        (b'error: {"code": 1}\n\ndata: {}', [{"error": {"code": 1}}, {}]),
        (b'event: error\ndata: {"code": 1}', [{"error": {"code": 1}}]),
    ],
)
def test_a_body_is_decoded_whatever_its_framing(body, chunks):
    assert decode(body) == chunks


def test_a_total_is_unknown_if_a_part_is():
    parts = [Usage(input_tokens=1, output_tokens=2), Usage(input_tokens=3)]
    assert (Usage.total(parts), Usage.total([])) == (Usage(input_tokens=4), Usage())
