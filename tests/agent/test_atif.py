"""`sandline trace --atif`. The checks in tests/harbor give its output to Harbor's validator."""

import json
from pathlib import Path

import click
import pytest

from sandline import AgentStep, Image, InvalidRequest, ToolCall, ToolResult
from sandline_agent import TraceWriter
from sandline_agent._cli import trace
from tests.agent.test_tool_results import PNG

STORED = Path(__file__).parents[1] / "compatibility/stored"


def export(*arguments):
    trace.main(["--atif", *map(str, arguments)], standalone_mode=False)


def test_a_trace_of_release_one(capsys):
    export(STORED / "trace-1.jsonl")
    atif = json.loads(capsys.readouterr().out)
    sources = ["system", "user", "agent", "agent", "agent", "user", "agent"]
    assert [(s["step_id"], s["source"]) for s in atif["steps"]] == list(enumerate(sources, 1))
    broken, call = atif["steps"][2:4]
    assert broken["extra"]["stop_reason"] == "malformed_tool_call"
    assert call["tool_calls"][0]["arguments"] == {"command": "echo héllo"}
    (result,) = call["observation"]["results"]
    assert (result["source_call_id"], result["content"]) == ("call_1", "héllo\n")
    assert call["metrics"] == {"prompt_tokens": 1000, "completion_tokens": 100, "cost_usd": 0.003}
    assert atif["final_metrics"]["total_cost_usd"] == 0.012
    assert atif["extra"]["status"] == "completed"


def test_images_tokens_and_late_results_in_a_run_that_was_killed(tmp_path):
    path, output = tmp_path / "trace", tmp_path / "agent/trajectory.json"
    tokens = {"prompt_token_ids": (1, 2), "token_ids": (3,), "logprobs": (-0.5,)}
    with TraceWriter(path, prompt="Look", model="m") as writer:
        for name in "ab":
            call = ToolCall(id=name, name="look")
            writer.step(AgentStep(stop_reason="tool_calls", tool_calls=[call], **tokens))
        image = Image(data=PNG, media_type="image/png")
        writer.tool_result("look", ToolResult(call_id="a", text="Here", images=[image]))
        killed = path.read_bytes()
    path.write_bytes(killed)
    with pytest.raises(InvalidRequest, match="--output"):
        export(path)
    with pytest.raises(click.UsageError, match="the trace itself"):
        export(path, "-o", path)
    export(path, "-o", output)
    atif = json.loads(output.read_text())
    _, first, second = atif["steps"]
    expected = {"prompt_token_ids": [1, 2], "completion_token_ids": [3], "logprobs": [-0.5]}
    assert (first["metrics"], "observation" in second) == (expected, False)
    text, picture = first["observation"]["results"][0]["content"]
    assert (text["text"], (output.parent / picture["source"]["path"]).read_bytes()) == ("Here", PNG)
    assert atif["extra"] == {"status": "unfinished"}
