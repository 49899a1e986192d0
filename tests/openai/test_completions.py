"""Normalising, which needs no key and no network."""

import subprocess
import sys

import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from sandline import Usage, normalize_step
from sandline._models.verdicts import with_leaked_call
from sandline.plugin import ModelOptions
from sandline_contract._provider.samples import provider_samples
from tests.support import bodies
from tests.support.chat import OpenAI

says, calls, reply = OpenAI.says, OpenAI.calls, OpenAI.reply
UNUSUAL = {
    "groq-error-400-tool-use-failed.json": "malformed_tool_call",
    "llamacpp-length-inside-arguments.sse": "length",
    "openai-error-400.json": "error",
    "openai-length-inside-arguments.json": "length",
    "openai-refusal-with-stop.json": "blocked",
    "openrouter-cut-arguments-reported-as-tool-calls.json": "length",
    "openrouter-error-body-with-http-200.json": "error",
    "openrouter-error-mid-stream.sse": "error",
}


def openai(body):
    return normalize_step("openai", body)


def stream(*deltas, finish="tool_calls"):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    return [*chunks, {"choices": [{"delta": {}, "finish_reason": finish}]}]


def piece(name=None, arguments=None, **fields):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]}


@pytest.mark.parametrize("name", bodies.collected("openai"))
def test_a_collected_body(name):
    usual = "tool_calls" if bodies.EXPECTED[name]["tool_calls_in_body"] else "done"
    bodies.check(name, UNUSUAL.get(name.removeprefix("openai/"), usual))


@pytest.mark.parametrize(
    ("word", "native", "meaning"),
    [
        ("stop", None, "tool_calls"),
        ("tool_calls", "completed", "tool_calls"),
        ("tool_calls", "MAX_TOKENS", "length"),
        ("stop", "MALFORMED_FUNCTION_CALL", "malformed_tool_call"),
        ("error", "MALFORMED_FUNCTION_CALL", "malformed_tool_call"),
        ("stop", "SAFETY", "blocked"),
        ("length", "stop", "length"),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", None, "malformed_tool_call"),
        ("stop: something new", None, "error"),
        ("abort", None, "error"),
        ("", None, "tool_calls"),
        (None, None, "tool_calls"),
        (None, "MAX_TOKENS", "length"),
    ],
)
def test_what_a_finish_makes_of_a_good_call(word, native, meaning):
    body = calls(word, f={})
    body["choices"][0]["native_finish_reason"] = native
    step = openai(body)
    assert (step.stop_reason, step.finish_reason) == (meaning, word or None)


@pytest.mark.parametrize(
    "deltas",
    [
        [piece("f", '{"a"', index=0), piece("f", "", index=1), piece(None, ":1}", index=0)],
        [piece("f", '{"a":1}', index=0, id="x"), piece("f", "{}", index=0, id="y")],
        [piece("f", '{"a":1}', index=0, id=""), piece("f", "{}", index=0, id="")],
        [piece("f", '{"a"', id="x"), piece(None, ":1}"), piece("f", None, id="y")],
        [piece("f", '{"a"', id="x"), piece("f", ":1}", id="x"), piece("f", {}, id="y")],
        [piece("f", '{"a":1}', index=0, id="x"), piece("f", "{}", index=1, id="x")],
    ],
    ids=["interleaved", "one index", "no ids", "no index", "repeated name", "repeated id"],
)
def test_streamed_calls_are_told_apart(deltas):
    first, second = openai(stream(*deltas)).tool_calls
    assert [(c.name, c.arguments) for c in (first, second)] == [("f", {"a": 1}), ("f", {})]
    assert first.id != second.id


@pytest.mark.parametrize("arguments", ["{}", {"a": 1}])
def test_a_call_that_is_sent_twice_is_not_run_twice(arguments):
    twice = [piece("f", arguments, index=0, id="x")] * 2
    assert openai(stream(*twice)).stop_reason == "malformed_tool_call"


def test_the_old_form_of_a_call_is_read():
    body = reply({"function_call": {"name": "f", "arguments": '{"a":1}'}}, "function_call")
    assert openai(body).tool_calls[0].arguments == {"a": 1}


@pytest.mark.parametrize(
    "message",
    [
        {"content": "4", "reasoning_content": "Add.", "reasoning": "Add."},
        {"content": "4", "reasoning_details": [{"type": "reasoning.summary", "summary": "Add."}]},
        {"content": "<think>\nAdd.\n</think>\n\n4"},
        {"content": [{"type": "thinking", "thinking": [{"text": "Add."}]}, {"text": "4"}]},
    ],
)
def test_reasoning_is_no_answer_and_goes_back_as_it_came(message):
    step = openai(reply(message, "stop"))
    assert (step.text, step.reasoning, step.turn) == ("4", "Add.", message | {"role": "assistant"})


def test_streamed_reasoning_keeps_its_signature():
    kind = {"type": "reasoning.text", "index": 0}
    parts = [{"text": "A"}, {"text": "dd.", "signature": None}, {"signature": "c2ln"}]
    deltas = [{"reasoning_details": [kind | part]} for part in parts]
    turn = openai(stream(*deltas, {"content": "4"}, finish="stop")).turn
    assert turn["reasoning_details"] == [kind | {"text": "Add.", "signature": "c2ln"}]


@pytest.mark.parametrize(
    ("body", "meaning", "why"),
    [
        (says("<think>Hm"), "empty", "no text"),
        (says(None, refusal="I can't."), "blocked", "I can't."),
        (stream({"refusal": "I "}, {"refusal": "can't."}, finish="stop"), "blocked", "I can't."),
        (reply({"content": "Half"}, "stop", error={"message": "Gone"}), "error", "Gone"),
        ({"object": "error", "message": "Too long", "code": 400}, "error", "Too long"),
        ({"error": {"code": "tool_use_failed", "message": "Bad"}}, "malformed_tool_call", "Bad"),
        ([*stream(finish="length"), {"error": "Gone"}], "error", "Gone"),
        (
            [*stream(finish="stop"), *stream({"content": "More"}, finish=None)],
            "error",
            "unfinished",
        ),
    ],
)
def test_what_is_no_answer(body, meaning, why):
    step = openai(body)
    assert step.stop_reason == meaning
    assert why in step.error


def test_usage_counts_hidden_reasoning_and_takes_zeros_for_unknown():
    def usage(*counts):
        names = ["prompt_tokens", "completion_tokens", "total_tokens"]
        return openai(says("Hi") | {"usage": dict(zip(names, counts, strict=True))}).usage

    assert usage(35, 12, 109) == Usage(input_tokens=35, output_tokens=74)
    assert usage(0, 0, 0) == Usage()


def test_sdk_objects_give_the_same_step():
    sample = provider_samples("openai")[0].replies["calls"]
    chunks = (ChatCompletionChunk.construct(**chunk) for chunk in sample.stream)
    assert openai(ChatCompletion.construct(**sample.body)) == openai(chunks) == openai(sample.body)


@pytest.mark.slow
@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_normalising_does_not_import_the_sdk(provider):
    program = f"import sandline, sys; sandline.normalize_step({provider!r}, 0); print(*sys.modules)"
    assert provider.encode() not in subprocess.check_output([sys.executable, "-c", program]).split()


def test_a_message_beside_a_delta_is_read_once():
    assert openai(reply({"content": "Hi"}, "stop", delta={"content": ""})).text == "Hi"
    first = reply({"content": "H"}, None, delta={"content": "H"})
    assert openai([first, reply({"content": "Hi"}, "stop", delta={"content": "i"})]).text == "Hi"


@pytest.mark.parametrize(
    "text",
    [
        'I will look.<tool_call>{"name": "f", "arguments": {',
        "<tool_call>\n<function=f>\n<parameter=a>\n1",
        "<tool_call>f\n<arg_key>a</arg_key>",
        "<tool_call>f</tool_call>",
        "<tool_call>\nf(a=1)\n</tool_call>",
        "<tool_call>\nnot even JSON",
        "Let me look. <tool_call>\n",
        '<function=f>{"a": 1}</function>',
        '[TOOL_CALLS] [{"name": "f"}]',
        "Now.[TOOL_CALLS]f[ARGS]{}",
        'Now.<|python_tag|>search.call(query="a")',
        "Now.<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0",
        "Now.<\uff5ctool\u2581calls\u2581begin\uff5c><\uff5ctool\u2581call\u2581begin\uff5c>f",
        "```\nls\n```\n<tool_call>{}",
    ],
)
def test_markup_that_opens_a_call(text):
    assert with_leaked_call(openai(says(text)), ModelOptions()).stop_reason == "malformed_tool_call"


@pytest.mark.parametrize(
    "text",
    [
        "The parser now accepts <tool_call> tags (and their ends).",
        "Qwen wraps calls in <tool_call>...</tool_call>.",
        "It drops an empty <tool_call></tool_call> pair.",
        'It looks for "<tool_call>", <function=NAME>, [TOOL_CALLS] and <|python_tag|>.',
        "The tags:\n- <tool_call>\n- [TOOL_CALLS]\nBoth work.",
        "<tool_call> opens a call.",
        "[TOOL_CALLS] 3 made, none failed",
        "Write ``<tool_call>{}`` there.",
        "Like this:\n~~~\n<tool_call>{}\n~~~",
        "Like this:\n````md\n```\n<tool_call>{}\n```\n````",
    ],
)
def test_markup_that_an_answer_only_mentions(text):
    assert with_leaked_call(openai(says(text)), ModelOptions()).stop_reason == "done"


def test_only_the_first_choice_is_read():
    other = {"choices": [{"index": 1, "delta": {"content": "No"}, "finish_reason": "length"}]}
    step = openai([other, *stream({"content": "Yes"}, finish="stop")])
    assert (step.stop_reason, step.text) == ("done", "Yes")


def test_a_turn_keeps_empty_reasoning_and_drops_annotations():
    turn = openai(says("Hi", reasoning_content="", annotations=[{"type": "url_citation"}])).turn
    assert turn == {"role": "assistant", "content": "Hi", "reasoning_content": ""}


def test_deepseeks_name_for_cached_tokens_is_read():
    tokens = {"prompt_tokens": 9, "completion_tokens": 1, "prompt_cache_hit_tokens": 4}
    assert openai(says("Hi") | {"usage": tokens}).usage.cached_tokens == 4
