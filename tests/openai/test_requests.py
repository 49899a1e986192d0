"""The real SDK against the scripted endpoint."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sandline import SystemMessage, ToolResult, ToolSpec, UserMessage
from sandline._models.credentials import model_request
from sandline_openai import _provider
from sandline_openai._requests import request_body
from tests.support.chat import OpenAI, Raw

HELLO, TOOLS = [UserMessage(text="Hello")], [ToolSpec(name="f")]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_call_that_used_up_the_limit_is_never_offered(stream):
    script = OpenAI.calls(f={}), OpenAI.calls("stop", f='{"a": '), OpenAI.says("Whole")
    with OpenAI(*script, OpenAI.calls(f={})) as endpoint:
        async with endpoint.model(max_output_tokens=100, stream=stream) as model:
            steps = [await model.step(HELLO, TOOLS) for _ in script]
        async with endpoint.model(extra_body='{"max_tokens": 101}', stream=stream) as model:
            steps.append(await model.step(HELLO, TOOLS))
    assert [step.stop_reason for step in steps] == ["length", "length", "done", "tool_calls"]
    assert steps[0].finish_reason == "tool_calls"
    assert [request.body["max_tokens"] for request in endpoint.requests] == [100, 100, 100, 101]


async def test_a_call_left_in_the_text_is_no_answer():
    leaked = OpenAI.says('Let me look.\n<tool_call>\n{"name": "f"}\n</tool_call>')
    quoted = OpenAI.says("Qwen writes `<tool_call>`:\n```\n<tool_call>{}\n```")
    with OpenAI(leaked, leaked, quoted) as endpoint:
        async with endpoint.model() as model:
            steps = [await model.step(HELLO, tools) for tools in (TOOLS, [], TOOLS)]
    assert [step.stop_reason for step in steps] == ["malformed_tool_call", "done", "done"]


async def test_a_turn_goes_back_with_its_signatures_and_made_up_ids():
    body = OpenAI.calls(f="", g='{"a":  1}')
    message = body["choices"][0]["message"]
    message["tool_calls"][0]["extra_content"] = signed = {"google": {"thought_signature": "c2ln"}}
    with OpenAI(body, OpenAI.says("Done")) as endpoint:
        async with endpoint.model(temperature=0) as model:
            step = await model.step(HELLO, TOOLS)
            results = [ToolResult(call_id=c.id, text="no", is_error=True) for c in step.tool_calls]
            last = await model.step([SystemMessage(text="Be brief"), *HELLO, step, *results])
    assert last.text == "Done"
    sent = endpoint.requests[1].body
    system, _, turn, result, _ = sent.pop("messages")
    assert sent == {"model": "scripted", "temperature": 0}
    assert (system["role"], result["content"]) == ("system", "Error: no")
    assert [call["function"]["arguments"] for call in turn["tool_calls"]] == ["{}", '{"a":  1}']
    assert turn["tool_calls"][0]["extra_content"] == signed


async def test_an_empty_account_and_a_refused_call_are_not_retried():
    script = [
        Raw(b'{"error": {"code": "insufficient_quota", "message": "Pay"}}', 429),
        Raw(b'{"error": {"code": "tool_use_failed", "message": "Bad"}}', 400),
    ]
    with OpenAI(*script) as endpoint:
        async with endpoint.model() as model:
            steps = [await model.step(HELLO) for _ in script]
    assert [(s.stop_reason, s.attempts) for s in steps] == [
        ("error", 1),
        ("malformed_tool_call", 1),
    ]


def test_openai_itself_is_given_the_newer_name_of_the_limit(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    request = model_request(_provider, "m", _provider.options_model(max_output_tokens=9))
    assert request_body(request, HELLO, []).keys() == {"messages", "max_completion_tokens"}


async def test_a_server_that_wants_a_key_is_explained():
    with OpenAI(Raw(b"Unauthorized", 401)) as endpoint:
        async with endpoint.model(api_key=None) as model:
            assert "api_key_env" in (await model.step(HELLO)).error


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", ["docs/providers.md", "plugins/openai/README.md", "plugins/anthropic/README.md"]
)
def test_the_docs_examples_run(page):
    text = (Path(__file__).parents[2] / page).read_text()
    examples = re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)
    assert examples
    for example in examples:
        with OpenAI(OpenAI.calls(weather={"city": "Paris"}), OpenAI.says("Sunny")) as endpoint:
            printed = subprocess.check_output(
                [sys.executable, "-c", example], env=os.environ | endpoint.env
            )
        assert printed == (b"Sunny\n" if "open_model" in example else b"")
