"""Keys, budgets and edits in awkward cases, and the manual's examples."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import sandline
from sandline_agent import Prices, read_trace, run_agent
from tests.support.gemini import KEY, Endpoint, calls, says
from tests.support.plugins import sandline_cli


@pytest.fixture
def run(tmp_path):
    """Runs a script. The outcome has `.result`, `.trace` and the endpoint's `.requests`."""

    async def scripted(*script, name="gemini-2.5-flash", sandbox=f"local:{tmp_path}", **settings):
        with Endpoint(*script) as endpoint:
            async with sandline.open_model(f"gemini:{name}", options=endpoint.options) as model:
                endpoint.result = await run_agent(
                    "Work", model=model, sandbox=sandbox, trace=tmp_path / "trace", **settings
                )
        assert endpoint.refusals == []
        endpoint.trace = read_trace(tmp_path / "trace")
        assert endpoint.trace[-1] == endpoint.result
        return endpoint

    return scripted


def test_the_docs_examples_run(tmp_path):
    page = (Path(__file__).parents[2] / "docs/agents.md").read_text()
    examples = re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)
    assert examples
    for example in examples:
        with Endpoint(*[says("Done")] * 3) as endpoint:
            command = [sys.executable, "-c", example]
            subprocess.run(command, env=os.environ | endpoint.env, cwd=tmp_path, check=True)


async def test_a_redacted_key_is_not_written_back_over_the_real_one(run, tmp_path):
    (tmp_path / ".env").write_text(f"A=1\nK={KEY}\n")
    script = calls(write_file={"path": ".env", "content": "A=2\nK=[redacted]\n"})
    assert "edit_file" in (await run(script, says("Done"))).requests[1].results[0]["error"]
    assert KEY in (tmp_path / ".env").read_text()


async def test_an_edit_that_changes_nothing_says_so(run, tmp_path):
    (tmp_path / "f").write_bytes(b"a\r\nb\r\n")
    script = calls(edit_file={"path": "f", "old": "\r\n", "new": "\n", "replace_all": True})
    assert "nothing" in (await run(script, says("Done"))).requests[1].results[0]["error"]


async def test_a_placeholder_key_costs_no_other_variable(run, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "lm-studio")
    monkeypatch.setenv("TOOLS", "/opt/lm-studio")
    outcome = await run(calls(shell={"command": "echo $TOOLS"}), says("Done"))
    assert outcome.requests[1].results == [{"output": "/opt/lm-studio\n"}]


async def test_a_spent_budget_buys_no_responder(run):
    class Judge:
        async def step(self, messages, tools=()):
            raise AssertionError("asked")

    prices = Prices(input=1, output=1)
    result = (await run(says("Shall I?"), responder=Judge(), max_cost=1e-9, prices=prices)).result
    assert result.status == "cost_limit"


async def test_a_session_gets_no_key(tmp_path, monkeypatch):
    with Endpoint(calls(shell={"command": "env >seen"}), says("Done")) as served:
        for name, value in served.env.items():
            monkeypatch.setenv(name, value)
        await run_agent("Work", model="gemini:m", sandbox=f"local:{tmp_path}", session=True)
    seen = (tmp_path / "seen").read_text()
    assert ("GOOGLE_GEMINI_BASE_URL" in seen, "GEMINI_API_KEY" in seen) == (True, False)


def test_the_command_line_leaves_no_key_in_its_own_process(tmp_path):
    # The launcher, its shell and the `sandline` command.
    script = """p=$$; for _ in 1 2 3; do
        p=$(awk '/^PPid/ { print $2 }' /proc/$p/status); cat /proc/$p/environ >>seen; done"""
    with Endpoint(calls(shell={"command": script}), says("Done")) as served:
        arguments = ["--on", f"local:{tmp_path}", "--model", "gemini:m", "Work"]
        assert sandline_cli("agent", *arguments, env=served.env).returncode == 0
    assert b"GEMINI_API_KEY=" in (tmp_path / "seen").read_bytes()
    assert KEY.encode() not in (tmp_path / "seen").read_bytes()
