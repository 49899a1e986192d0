"""Normalising: collected bodies, every word that the SDK knows, and any JSON at all."""

import json
import re
from pathlib import Path

import pytest
from google.genai import types
from hypothesis import given, settings
from hypothesis import strategies as st

from sandline import AgentStep, normalize_step
from sandline_gemini._reasons import FINISH_REASONS
from tests.support.gemini import calls, reply, says

COLLECTED = Path(__file__).parents[3] / "shared/provider-responses"
FAILURES = ("blocked", "malformed_tool_call", "empty", "error")


def collected():
    index = COLLECTED / "expected.json"
    expected = json.loads(index.read_text()) if index.exists() else {}
    return [pytest.param(*item, id=item[0]) for item in expected.items() if "gemini" in item[0][:6]]


def decoded(path):
    text = path.read_text()
    if path.suffix == ".json":
        return json.loads(text)
    rest, chunks = re.sub(r"(?m)^(data: ?|event:.*$|\[DONE\])", "", text).replace("[DONE]", ""), []
    while rest := rest.lstrip():
        chunk, end = json.JSONDecoder().raw_decode(rest)
        chunks.append(chunk)
        rest = rest[end:]
    return chunks


def assert_sound(step):
    assert bool(step.tool_calls) == (step.stop_reason == "tool_calls")
    assert bool(step.error) == (step.stop_reason in FAILURES)
    assert AgentStep.model_validate_json(step.model_dump_json()) == step


@pytest.mark.parametrize(("name", "facts"), collected())
def test_a_collected_body(name, facts):
    step = normalize_step("gemini", decoded(COLLECTED / name))
    assert_sound(step)
    word, in_body = facts["raw_finish_reason"], facts["tool_calls_in_body"]
    assert step.finish_reason == word or (facts["prompt_blocked"] and word is None)
    assert bool(step.text) == facts["has_text"]
    if facts["prompt_blocked"]:
        assert step.stop_reason == "blocked"
    elif word in ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL"):
        assert step.stop_reason == "malformed_tool_call"
    elif word == "MAX_TOKENS":
        assert step.stop_reason == "length"
    elif word not in ("STOP", "completed", "requires_action") or "error-mid" in name:
        assert step.error
    elif in_body:
        assert [call.name for call in step.tool_calls] == in_body
    else:
        assert step.stop_reason == ("done" if facts["has_text"] or "image" in name else "empty")


def test_every_finish_reason_of_the_sdk_is_mapped():
    assert {reason.value for reason in types.FinishReason} <= FINISH_REASONS.keys()


@pytest.mark.parametrize("word", [*FINISH_REASONS, "SOMETHING_NEW"])
def test_only_a_normal_stop_offers_a_call_or_an_answer(word):
    for body, normal in ((calls(f={}, finish=word), "tool_calls"), (says("hi", word), "done")):
        step = normalize_step("gemini", body)
        assert_sound(step)
        assert step.finish_reason == word
        assert (step.stop_reason == normal) == (word == "STOP")


@pytest.mark.parametrize("reason", types.BlockedReason)
def test_a_blocked_prompt_says_why(reason):
    step = normalize_step("gemini", {"promptFeedback": {"blockReason": reason.value}})
    assert step.stop_reason == "blocked"
    assert reason.value in step.error


@pytest.mark.parametrize(
    "body", [says("hi"), calls(f={"a": 1}, g={}), reply([], "MALFORMED_FUNCTION_CALL")]
)
def test_the_sdks_objects_mean_what_their_json_means(body):
    from_object = normalize_step("gemini", types.GenerateContentResponse.model_validate(body))
    assert from_object.model_dump(exclude={"turn"}) == (
        normalize_step("gemini", body).model_dump(exclude={"turn"})
    )


_WORDS = "candidates content parts text functionCall name args finishReason STOP error steps status"
_JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text() | st.sampled_from(_WORDS.split()),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(_WORDS.split()), inner)
    ),
    max_leaves=12,
)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(_JSON)
def test_any_json_gives_a_step(body):
    assert_sound(normalize_step("gemini", body))
