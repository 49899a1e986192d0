"""Harbor's own validator accepts what `sandline trace --atif` writes."""

import asyncio
import json
from pathlib import Path

import pytest
from harbor.utils.trajectory_validator import TrajectoryValidator

from sandline_acp import run_prompt
from sandline_agent import Prices, run_agent
from sandline_agent._cli import trace
from tests.acp.test_odd_agents import says as chunk
from tests.acp.test_odd_agents import update
from tests.acp.test_reports import CALL, agent, ends, spent
from tests.agent.test_loop import MALFORMED, Scripted, calls, says
from tests.agent.test_tool_results import PNG

STORED = Path(__file__).parents[1] / "compatibility/stored"


@pytest.fixture
def validated(tmp_path):
    def validated(path):
        output = tmp_path / "agent/trajectory.json"
        trace.main(["--atif", str(path), "-o", str(output)], standalone_mode=False)
        validator = TrajectoryValidator()
        assert validator.validate(output), validator.errors
        return json.loads(output.read_text())

    return validated


def test_an_agent_run(validated, tmp_path):
    (tmp_path / "dot.png").write_bytes(PNG)
    model = Scripted(
        MALFORMED,
        calls(("read_file", {"path": "dot.png"}), ("shell", {"command": "false"})),
        says("A dot", reasoning="Hm", prompt_token_ids=[1], token_ids=[2], logprobs=[-0.5]),
    )
    model.takes_images = True
    settings = {"responder": Scripted(says("STOP")), "prices": Prices(input=1, output=1)}
    settings |= {"system": "Be brief", "malformed_retries": 1, "trace": tmp_path / "trace"}
    asyncio.run(run_agent("Look", model=model, sandbox=f"local:{tmp_path}", **settings))
    atif = validated(tmp_path / "trace")
    assert atif["steps"][3]["observation"]["results"][0]["content"][1]["type"] == "image"
    assert atif["extra"]["answer"] == "A dot"


def test_an_acp_run(validated, tmp_path):
    slow = {"toolCallId": "slow", "title": "sleep"}
    command = agent(
        [
            update("tool_call", status="in_progress", **slow),
            CALL,
            update("tool_call_update", status="failed", **slow),
            chunk("Done"),
            spent(0.5),
            ends(usage={"inputTokens": 1, "outputTokens": 2, "totalTokens": 3}),
        ]
    )
    path = tmp_path / "trace"
    asyncio.run(run_prompt("Hi", sandbox=f"local:{tmp_path}", command=command, trace=path))
    totals = validated(path)["final_metrics"]
    assert (totals["total_completion_tokens"], totals["total_cost_usd"]) == (2, 0.5)


def test_every_stored_trace(validated):
    paths = [*STORED.glob("trace-*"), *STORED.glob("batch-*/*/traces/*")]
    assert STORED / "trace-1.jsonl" in paths
    for path in paths:
        assert validated(path)["steps"]
