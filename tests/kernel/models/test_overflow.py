"""A prompt that does not fit, in each server's words."""

import json

import pytest

from sandline import UserMessage, normalize_step
from tests.support.chat import OpenAI, Raw, failure

ERRORS = [
    {"code": "context_length_exceeded", "message": "Too much"},
    {"type": "exceed_context_size_error", "message": "Too much"},
    {"message": "Provider returned error", "metadata": {"raw": "prompt is too long"}},
    *(
        {"message": words}
        for words in [
            "prompt is too long: 200429 tokens > 200000 maximum",
            "input length and `max_tokens` exceed context limit: 9 + 9 > 10",
            "The input token count (9) exceeds the maximum number of tokens allowed (8).",
            "This model's maximum context length is 8 tokens. You requested 429 tokens.",
            "The prompt (length 9) is longer than the maximum model length of 8.",
            "The input (9 tokens) is longer than the model's context length (8 tokens).",
            "Input length (9 tokens) exceeds the maximum allowed length (8 tokens).",
            "request (9 tokens) exceeds the available context size (8 tokens)",
            "This model's maximum prompt length is 8 but the request contains 9 tokens.",
            "Please reduce the length of the messages or completion.",
            "The number of tokens to keep is greater than the context length",
            "Your input exceeds the context window of this model.",
        ]
    ),
]


async def ask(*script, **options):
    with OpenAI(*script) as endpoint:
        async with endpoint.model(**options) as model:
            return [await model.step([UserMessage(text="Hi")]) for _ in script]


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])
def test_each_wording(provider):
    meanings = [normalize_step(provider, {"error": error}).stop_reason for error in ERRORS]
    assert meanings == ["context_overflow"] * len(ERRORS)


async def test_it_is_never_retried():
    body = json.dumps({"error": ERRORS[0]}).encode()
    sglang = {"object": "error", **ERRORS[8]}
    script = Raw(body, 400), Raw(body, 500), [{"error": ERRORS[1] | {"code": 500}}], [sglang]
    steps = await ask(*script, Raw(json.dumps(sglang).encode(), 400))
    assert [(step.stop_reason, step.attempts) for step in steps] == [("context_overflow", 1)] * 5


async def test_other_limits_are_no_overflow():
    steps = await ask(
        Raw(b'{"error": {"code": "x", "status": "y", "message": "The prompt is too long"}}', 429),
        failure(413, "Over the limit of tokens per minute; reduce the length of the messages"),
        failure(400, "The tool's name exceeds the maximum allowed length of 64"),
        retries=0,
    )
    assert [step.stop_reason for step in steps] == ["error"] * 3
