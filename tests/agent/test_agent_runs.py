"""The loop, with the real Gemini SDK against the scripted endpoint."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import sandline
from sandline_agent import Prices, read_trace, run_agent
from tests.support.gemini import KEY, Endpoint, Raw, calls, reply, says
from tests.support.plugins import assert_one_line, sandline_cli

MALFORMED = "MALFORMED_FUNCTION_CALL"
TOUCH = {"command": "touch ran"}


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


@pytest.mark.parametrize("broken", [reply([], MALFORMED), calls(shell=TOUCH, finish=MALFORMED)])
async def test_A1_a_malformed_call_ends_the_run_as_an_error(run, tmp_path, broken):
    asked = []
    outcome = await run(broken, says("Never asked for"), responder=asked.append)
    result = outcome.result
    assert (result.status, result.answer) == ("error", None)
    assert (result.stop_reason, result.finish_reason) == ("malformed_tool_call", MALFORMED)
    assert (len(outcome.requests), result.tool_calls, asked) == (1, 0, [])
    assert not (tmp_path / "ran").exists()
    assert [event.type for event in outcome.trace] == ["start", "step", "end"]


@pytest.mark.parametrize(("retries", "status"), [(1, "error"), (2, "completed")])
async def test_A1_retries_are_asked_for_bounded_and_recorded(run, retries, status):
    broken = reply([], MALFORMED)
    outcome = await run(broken, broken, says("Done"), malformed_retries=retries)
    assert (outcome.result.status, len(outcome.requests)) == (status, retries + 1)
    assert sum(event.type == "retry" for event in outcome.trace) == retries


@pytest.mark.parametrize(
    ("first", "settings", "status"),
    [
        (says("Half", "MAX_TOKENS"), {}, "output_limit"),
        (calls(shell=TOUCH), {"max_steps": 1}, "step_limit"),
        (calls(shell=TOUCH), {"max_cost": 1e-9}, "cost_limit"),
        (Raw(hang=True), {"timeout": 0.5}, "time_limit"),
    ],
)
async def test_A2_each_limit_has_its_own_status(run, first, settings, status):
    result = (await run(first, says("Done"), **settings)).result
    assert (result.status, result.answer) == (status, None)


async def test_A2_a_lost_sandbox_ends_the_run(run, server, proxy):
    def cut(request):
        proxy.cut_after(0)
        return calls(shell={"command": "sleep 60"})

    sandbox = server.target(port=proxy.port) + "&keepalive=60"
    outcome = await run(cut, says("Done"), sandbox=sandbox)
    assert (outcome.result.status, len(outcome.requests)) == ("sandbox_lost", 1)


async def test_A3_cost_names_its_source_or_is_none(run):
    assert (await run(says("Done"))).result.cost.source.startswith("genai-prices")
    assert (await run(says("Done"), name="my-own")).result.cost is None
    cost = (await run(says("Done"), name="my-own", prices=Prices(input=1, output=10))).result.cost
    assert (cost.usd, cost.source) == (pytest.approx(0.002), "caller")


async def test_a_responder_is_asked_at_each_stop(run):
    answers = iter(["Go on", None])
    outcome = await run(says("Shall I?"), says("Done"), responder=lambda messages: next(answers))
    assert outcome.result.answer == "Done"
    assert outcome.requests[1].body["contents"][-1]["parts"] == [{"text": "Go on"}]


async def test_tools_report_to_the_model_and_never_end_the_run(run):
    def divide(a: int, b: int) -> float:
        return a / b

    script = calls(
        ("divide", {"a": 1, "b": 2}),
        ("write_file", {"path": "f", "content": "é😀\r\n"}),
        ("shell", {"command": "echo ${BASH_VERSION:+bash}; head -c 5000 /dev/zero | tr '\\0' x"}),
        ("divide", {"a": 1, "b": 0}),
        ("divide", {"a": "one"}),
        ("missing", {}),
        ("read_file", {"path": "absent"}),
        ("shell", {"command": "exit 3"}),
    )
    outcome = await run(script, says("Done"), tools=[divide], max_tool_output=1000)
    half, wrote, long, *failures = outcome.requests[1].results
    assert (half["output"], wrote["output"]) == ("0.5", "Wrote 8 bytes to f")
    assert long["output"].startswith("bash\n")
    assert "4,005 bytes cut" in long["output"]
    expected = ["ZeroDivisionError", "bad arguments", "no tool", "No such file", "status 3"]
    for failure, words in zip(failures, expected, strict=True):
        assert words in failure["error"]
    assert outcome.result.status == "completed"


async def test_an_edit_keeps_line_endings_and_untouched_bytes(run, tmp_path):
    (tmp_path / "f").write_bytes(b"\xff\nx\r\ny\r\nx")
    edits = [{"old": "x\ny", "new": "1\n2\n3"}, {"old": "\n", "new": ""}, {"old": "z", "new": ""}]
    script = calls(*[("edit_file", {"path": "f", **edit}) for edit in edits])
    results = (await run(script, says("Done"))).requests[1].results
    assert (tmp_path / "f").read_bytes() == b"\xff\n1\r\n2\r\n3\r\nx"
    assert "more than once" in results[1]["error"]
    assert "not in the file" in results[2]["error"]


async def test_over_ssh_a_model_reads_edits_and_tests_a_2_mb_file(run, server):
    lines = b"".join(b"line %07d \xc3\xa9\r\n" % number for number in range(120_000))
    async with sandline.connect(server.target()) as box:
        await box.write_file("big.txt", lines)
        outcome = await run(
            calls(read_file={"path": "big.txt"}),
            calls(edit_file={"path": "big.txt", "old": "line 0060000", "new": "edited 😀"}),
            calls(shell={"command": "grep -c edited big.txt"}),
            says("Done"),
            sandbox=box,
        )
    assert len(lines) > 2_000_000
    assert "bytes cut" in outcome.requests[1].results[0]["output"]
    assert (outcome.result.status, outcome.requests[3].results) == (
        "completed",
        [{"output": "1\n"}],
    )
    expected = lines.replace(b"line 0060000", "edited 😀".encode())
    exact = (server.home() / "big.txt").read_bytes() == expected
    assert exact


async def test_a_key_reaches_neither_the_commands_nor_the_trace(run, tmp_path, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    monkeypatch.setenv("A_COPY", f"Bearer {KEY}")
    outcome = await run(calls(shell={"command": "env >seen"}), says(f"It is {KEY}"))
    assert outcome.result.status == "completed"
    assert KEY not in (tmp_path / "seen").read_text() + (tmp_path / "trace").read_text()


@pytest.mark.parametrize(("last", "code"), [(says("Done"), 0), (reply([], MALFORMED), 1)])
def test_the_commands(tmp_path, last, code):
    with Endpoint(calls(shell={"command": r"printf '\033[2J'"}), last) as endpoint:
        arguments = ["--on", f"local:{tmp_path}", "--model", "gemini:m", "--trace", tmp_path / "t"]
        result = sandline_cli("agent", *arguments, "Work", env=endpoint.env)
    assert (result.returncode, result.stdout) == (code, b"" if code else b"Done\n")
    shown = sandline_cli("trace", tmp_path / "t").stdout
    assert shown == result.stderr
    assert b"\x1b" not in shown
    assert (MALFORMED.encode() in shown) == bool(code)

    os.truncate(tmp_path / "t", (tmp_path / "t").stat().st_size - 10)  # as a crash leaves it
    assert b"step 2" in (crashed := sandline_cli("trace", tmp_path / "t").stdout)
    assert b"unfinished" in crashed


def test_the_sandbox_must_be_named():
    assert_one_line(sandline_cli("agent", "--model", "gemini:m", "Work"), "--on")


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

    result = (await run(says("Shall I?"), responder=Judge(), max_cost=1e-9)).result
    assert result.status == "cost_limit"


def test_the_command_line_leaves_no_key_in_its_own_process(tmp_path):
    with Endpoint(calls(shell={"command": "cp /proc/$PPID/environ seen"}), says("Done")) as served:
        arguments = ["--on", f"local:{tmp_path}", "--model", "gemini:m", "Work"]
        assert sandline_cli("agent", *arguments, env=served.env).returncode == 0
    assert b"GEMINI_API_KEY=" in (tmp_path / "seen").read_bytes()
    assert KEY.encode() not in (tmp_path / "seen").read_bytes()
