"""A real llama.cpp server on loopback, with a small real model. Run it with `nox -s llama_cpp`."""

import socket
import subprocess
import threading

import pytest

import sandline
from sandline import AgentStep, ToolCall, ToolResult, ToolSpec, UserMessage
from tests.support import small_model

APIS = ["chat_completions", "responses", "anthropic"]
HELLO = [UserMessage(text="What is the capital of France? Answer in one sentence.")]
FILE = {"type": "string", "enum": ["password.txt"]}
READ = ToolSpec(
    name="read",
    description="Read a file.",
    parameters={"type": "object", "properties": {"path": FILE}, "required": ["path"]},
)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    small_model.convert(weights := tmp_path_factory.mktemp("model") / "model.gguf")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = f"llama-server --host 127.0.0.1 --port {port} --jinja -c 512 -np 1 -t 1 -m".split()
    with subprocess.Popen([*command, weights], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("listening on" in line for line in server.stderr), "the server did not start"
            threading.Thread(target=server.stderr.read, daemon=True).start()
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()
    weights.unlink()


def model(url, api, **options):
    options = {"temperature": 0, "max_output_tokens": 50, **options}
    if api == "anthropic":
        return sandline.open_model(f"anthropic:small?base_url={url}", options=options)
    return sandline.open_model(f"openai:small?base_url={url}/v1&api={api}", options=options)


def example(name, word):
    """llama.cpp lets text precede a required call, and this model needs to be shown the way."""
    call = ToolCall(id=name, name="read", arguments={"path": f"{name}.txt"})
    return [
        UserMessage(text=f"Read {name}.txt"),
        AgentStep(stop_reason="tool_calls", tool_calls=[call]),
        ToolResult(call_id=name, text=word),
        AgentStep(stop_reason="done", text=f"The file says {word}."),
    ]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
async def test_a_call_is_made_and_its_result_is_used(url, api, stream, tmp_path):
    (tmp_path / "password.txt").write_text("marigold")
    messages = [
        *example("a", "tiger"),
        *example("b", "window"),
        UserMessage(text="Read password.txt"),
    ]
    async with (
        model(url, api, stream=stream) as small,
        sandline.connect(f"local:{tmp_path}") as box,
    ):
        step = await small.step(messages, [READ], tool_choice="required")
        assert step.stop_reason == "tool_calls", step
        messages.append(step)
        for call in step.tool_calls:
            result = await box.run(["cat", call.arguments["path"]])
            messages.append(ToolResult(call_id=call.id, text=result.stdout.decode()))
        last = await small.step(messages, [READ])
    assert last.stop_reason == "done", last
    assert "marigold" in last.text.lower()


@pytest.mark.parametrize("stream", [False, True])
async def test_log_probabilities(url, stream):
    async with model(url, "chat_completions", logprobs=True, stream=stream) as small:
        step = await small.step(HELLO)
    assert "Paris" in step.text
    assert len(step.logprobs) == len(step.token_ids) >= step.usage.output_tokens - 1
    assert min(step.logprobs) < max(step.logprobs) <= 0


@pytest.mark.parametrize("api", APIS)
async def test_text_arrives_in_pieces(url, api):
    pieces = []
    async with model(url, api) as small:
        step = await small.step(HELLO, on_text=pieces.append)
    assert len(pieces) > 3
    assert ("".join(pieces), step.stop_reason) == (step.text, "done")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
async def test_a_prompt_that_does_not_fit(url, api, stream):
    async with model(url, api, stream=stream) as small:
        step = await small.step([UserMessage(text="word " * 2000)])
    assert (step.stop_reason, step.attempts) == ("context_overflow", 1)
