"""The guarantees that every provider gets from the kernel."""

import pytest

import sandline
from sandline import AgentStep, SystemMessage, ToolCall, ToolResult, UserMessage
from sandline._steps.history import replayable
from sandline.plugin import CallDraft, Secrets, StepDraft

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
