"""Normalising, which needs no key and no network."""

import json
import subprocess
import sys
import typing

import pytest
from google.genai import interactions, types

from sandline import AgentStep, normalize_step
from sandline_contract._provider.samples import provider_samples
from sandline_gemini._reasons import FINISH_REASONS, STATUSES
from tests.support.bodies import BODIES, EXPECTED, collected
from tests.support.gemini import calls, reply, says


def gemini(body):
    return normalize_step("gemini", body)


@pytest.mark.parametrize("name", collected("gemini"))
def test_a_collected_body(name):
    facts, step = EXPECTED[name], gemini((BODIES / name).read_bytes())
    word, names = facts["raw_finish_reason"], facts["tool_calls_in_body"]
    if facts["prompt_blocked"]:
        word, expected = "SAFETY", "blocked"
    elif word in ("STOP", "completed", "requires_action") and "error" not in name:
        expected = "tool_calls" if names else "done" if facts["has_text"] else "empty"
    else:
        expected = {
            "MAX_TOKENS": "length",
            **dict.fromkeys(["SAFETY", "RECITATION", "MODEL_ARMOR"], "blocked"),
            "MALFORMED_FUNCTION_CALL": "malformed_tool_call",
            "UNEXPECTED_TOOL_CALL": "malformed_tool_call",
        }.get(word, "error")
    assert (step.stop_reason, step.finish_reason) == (expected, word)
    assert [call.name for call in step.tool_calls] == (names if expected == "tool_calls" else [])
    assert bool(step.text) == facts["has_text"]
    assert "cannot read" not in (step.error or "")
    assert AgentStep.model_validate_json(step.model_dump_json()) == step


def test_every_word_of_the_sdk_is_mapped():
    assert {reason.value for reason in types.FinishReason} <= FINISH_REASONS.keys()
    known = typing.get_args(typing.get_args(interactions.InteractionStatus)[0])
    assert known
    assert set(known) <= STATUSES.keys()


def test_only_stop_offers_a_call():
    for word in FINISH_REASONS:
        step = gemini(calls(shell={"command": "ls"}, finish=word))
        assert (step.finish_reason, bool(step.tool_calls)) == (word, word == "STOP")


def test_every_block_reason_blocks():
    for word in [*(reason.value for reason in types.BlockedReason), "NEW"]:
        step = gemini({"promptFeedback": {"blockReason": word}})
        assert (step.stop_reason, step.finish_reason) == ("blocked", word)


def test_sdk_objects_and_their_dumps_give_the_same_step():
    for sample in provider_samples("gemini")[0].replies.values():
        if sample.finish_reason in FINISH_REASONS:
            parsed = types.GenerateContentResponse.model_validate_json(json.dumps(sample.body))
            assert gemini(parsed) == gemini(parsed.model_dump()) == gemini(sample.body)


def test_a_later_stop_does_not_hide_a_malformed_call():
    step = gemini([reply([], "MALFORMED_FUNCTION_CALL", finishMessage="oops("), says("Fine.")])
    assert (step.stop_reason, step.finish_reason) == (
        "malformed_tool_call",
        "MALFORMED_FUNCTION_CALL",
    )
    assert "oops(" in step.error


def test_a_stream_that_goes_on_after_stop_needs_another():
    assert gemini([says("One"), says(" two", None)]).stop_reason == "error"
    assert gemini([says("One"), says("", None)]).stop_reason == "done"


def test_a_last_chunk_does_not_erase_thought_tokens():
    first = reply([], None, {"promptTokenCount": 9, "thoughtsTokenCount": 7, "totalTokenCount": 16})
    usage = gemini([first, reply([], "OTHER", {"promptTokenCount": 9, "totalTokenCount": 9})]).usage
    assert (usage.input_tokens, usage.output_tokens) == (9, 7)
    assert gemini(says("Hi", usage={"promptTokenCount": 9})).usage.output_tokens is None


def piecewise(*fragments, close=True):
    pieces = [{"name": "f"}, *({"partialArgs": [fragment]} for fragment in fragments)]
    parts = [{"functionCall": piece | {"willContinue": True}} for piece in pieces]
    last = reply([{"functionCall": {}}] if close else [])
    return gemini([*(reply([part], None) for part in parts), last])


def test_piecewise_arguments_are_put_together():
    step = piecewise(
        {"jsonPath": "$.a.b[0]", "stringValue": "x", "willContinue": True},
        {"jsonPath": "$.a.b[0]", "stringValue": "y"},
        {"jsonPath": "$.a.b[1].n", "numberValue": 0},
        {"jsonPath": "$['c.d']", "boolValue": False},
        {"jsonPath": "$.e", "nullValue": "NULL_VALUE"},
    )
    arguments = {"a": {"b": ["xy", {"n": 0}]}, "c.d": False, "e": None}
    assert step.tool_calls[0].arguments == arguments
    assert step.turn["parts"] == [{"functionCall": {"name": "f", "args": arguments}}]


def test_broken_pieces_are_a_malformed_call():
    for step in (
        piecewise({"jsonPath": "$.a", "stringValue": "x"}, close=False),
        piecewise({"jsonPath": "$.a", "stringValue": "x", "willContinue": True}),
        piecewise({"jsonPath": "$.a[999999999]", "numberValue": 1}),
        piecewise({"jsonPath": "a", "numberValue": 1}),
    ):
        assert step.stop_reason == "malformed_tool_call"


def test_normalising_does_not_import_the_sdk():
    program = "import sandline, sys; sandline.normalize_step('gemini', {}); print(*sys.modules)"
    assert b"google.genai" not in subprocess.check_output([sys.executable, "-c", program])
