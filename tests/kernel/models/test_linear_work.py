"""Assembling a reply takes work in proportion to its size, however small its chunks are."""

import json
import sys
import tracemalloc

import pytest

from sandline import normalize_step

PIECE = "x" * 2000


def measured(function, *arguments):
    """Return the result, the number of calls that it took, and the bytes that they allocated."""
    calls = allocated = held = 0

    def count(*_):
        nonlocal calls, allocated, held
        now, peak = tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        calls, allocated, held = calls + 1, allocated + peak - held, now

    tracemalloc.start()
    sys.setprofile(count)
    try:
        return function(*arguments), calls, allocated
    finally:
        sys.setprofile(None)
        tracemalloc.stop()


def openai(*deltas):
    chunks = [{"choices": [{"delta": delta}]} for delta in ({"content": "a"}, *deltas)]
    return "openai", [*chunks, {"choices": [{"delta": {}, "finish_reason": "stop"}]}]


def openai_call(arguments, index=0, **function):
    return {"tool_calls": [{"index": index, "function": {"arguments": arguments, **function}}]}


def anthropic(*blocks):
    """Each block is its start, followed by its deltas."""
    events = []
    for index, (start, *deltas) in enumerate([[{"type": "text", "text": "a"}], *blocks]):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    return "anthropic", [*events, {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}]


def anthropic_field(kind, field, n):
    return anthropic([{"type": kind}, *[{"type": f"{field}_delta", field: PIECE}] * n])


def gemini(*parts):
    chunks = [{"candidates": [{"content": {"parts": [part]}}]} for part in ({"text": "a"}, *parts)]
    return "gemini", [*chunks, {"candidates": [{"finishReason": "STOP"}]}]


def gemini_call(fragments):
    pieces = [{"partialArgs": [fragment], "willContinue": True} for fragment in fragments]
    return gemini(
        *({"functionCall": p} for p in [{"name": "f", "willContinue": True}, *pieces, {}])
    )


def interaction(*steps, stop=True):
    events = []
    for index, (start, *deltas) in enumerate([[OUTPUT, TEXT | {"text": "a"}], *steps]):
        events.append({"event_type": "step.start", "index": index, "step": start})
        events += [{"event_type": "step.delta", "index": index, "delta": d} for d in deltas]
        events += [{"event_type": "step.stop", "index": index}] * stop
    end = {"event_type": "interaction.completed", "interaction": {"status": "completed"}}
    return "gemini", [*events, end]


def arguments(n):
    return ['{"a": "', *[PIECE] * n, '"}']


TEXT = {"type": "text", "text": PIECE}
OUTPUT = {"type": "model_output"}
TOOL_USE = {"type": "tool_use", "name": "f", "id": "i"}
STRING = {"jsonPath": "$.a", "stringValue": PIECE}
# Each stream holds PIECE n times.
STREAMS = {
    "openai text": lambda n: openai(*[{"content": PIECE}] * n),
    "openai reasoning": lambda n: openai(*[{"reasoning_content": PIECE}] * n),
    "openai text parts": lambda n: openai(*[{"content": [TEXT]}] * n),
    "openai thinking parts": lambda n: openai(
        *[{"content": [{"type": "thinking", "thinking": [TEXT]}]}] * n
    ),
    "openai many parts": lambda n: openai(
        *({"reasoning_details": [TEXT | {"index": i}]} for i in range(n))
    ),
    "openai arguments": lambda n: openai(
        openai_call("", name="f"), *map(openai_call, arguments(n))
    ),
    "openai repeated name": lambda n: openai(*(openai_call(a, name="f") for a in arguments(n))),
    "openai braces": lambda n: openai(
        *(openai_call(a.replace(PIECE, "{" + PIECE), name="f") for a in arguments(n))
    ),
    "openai name": lambda n: openai(*(openai_call("", name=f"{i}{PIECE}") for i in range(n))),
    "openai many calls": lambda n: openai(
        *(openai_call({"a": PIECE}, i, name="f") for i in range(n))
    ),
    "anthropic text": lambda n: anthropic_field("text", "text", n),
    "anthropic thinking": lambda n: anthropic_field("thinking", "thinking", n),
    "anthropic signature": lambda n: anthropic_field("thinking", "signature", n),
    "anthropic arguments": lambda n: anthropic(
        [TOOL_USE, *({"type": "input_json_delta", "partial_json": a} for a in arguments(n))]
    ),
    "anthropic citations": lambda n: anthropic(
        [TEXT | {"text": "b"}, *[{"type": "citations_delta", "citation": PIECE}] * n]
    ),
    "anthropic many calls": lambda n: anthropic(*[[TOOL_USE | {"input": {"a": PIECE}}]] * n),
    "gemini text": lambda n: gemini(*[{"text": PIECE}] * n),
    "gemini thoughts": lambda n: gemini(*[{"text": PIECE, "thought": True}] * n),
    "gemini arguments": lambda n: gemini_call(
        [*[STRING | {"willContinue": True}] * (n - 1), STRING]
    ),
    "gemini many arguments": lambda n: gemini_call(
        STRING | {"jsonPath": f"$.a[{i}]"} for i in range(n)
    ),
    "gemini many calls": lambda n: gemini(
        *[{"functionCall": {"name": "f", "args": {"a": PIECE}}}] * n
    ),
    "interaction text": lambda n: interaction([OUTPUT, *[TEXT] * n]),
    "interaction thoughts": lambda n: interaction(
        [{"type": "thought"}, *[{"type": "thought_summary", "content": TEXT}] * n]
    ),
    "interaction arguments": lambda n: interaction(
        [
            {"type": "function_call", "name": "f"},
            *({"type": "arguments_delta", "arguments": a} for a in arguments(n)),
        ]
    ),
    "interaction open steps": lambda n: interaction(*[[OUTPUT, TEXT]] * n, stop=False),
}


@pytest.mark.parametrize("name", STREAMS)
def test_a_chunk_costs_no_more_in_a_long_stream_than_in_a_short_one(name):
    normalize_step(*STREAMS[name](1))  # loads the plugin
    costs = []
    for n in (20, 120):
        provider, chunks = STREAMS[name](n)
        body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks).encode()
        step, calls, allocated = measured(normalize_step, provider, body)
        assert step.error is None
        assert json.dumps(step.turn).count(PIECE) == n
        costs.append((calls / n, allocated / n))
    for short, long in zip(*costs, strict=True):
        assert long < 1.2 * short
