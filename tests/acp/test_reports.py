"""What agents report beside their stop reason, and what they need before a session opens."""

import json
import logging
import re
import sys
from pathlib import Path

import pytest

import sandline
from sandline_acp import AgentFailed, run_prompt, start_agent
from tests.acp.test_odd_agents import SECRET, says, update
from tests.support.plugins import sandline_cli

METHODS = [{"id": "api-key", "name": "Key"}, {"id": "tui", "name": "Login", "type": "terminal"}]
CALL = update("tool_call", toolCallId="t", title="ls", status="completed")


def ends(**result):
    return {"stopReason": "end_turn", **result}


def codex(**meta):
    return update("session_info_update", _meta={"codex": meta})


def spent(amount, currency="USD"):
    return update("usage_update", used=9, size=99, cost={"amount": amount, "currency": currency})


def agent(*turns, **hello):
    program = str(Path(__file__).with_name("scripted_agent.py"))
    return [sys.executable, "-S", program, json.dumps({"turns": turns, "hello": hello})]


@pytest.fixture
def play(tmp_path):
    async def play(*turn, hello=(), **settings):
        play.events = []
        settings |= {"sandbox": f"local:{tmp_path}", "on_event": play.events.append}
        return await run_prompt("Hi", command=agent(turn, **dict(hello)), **settings)

    return play


@pytest.mark.parametrize(
    "turn",
    [
        [codex(threadStatus={"type": "systemError"}), says("Bad request"), ends()],
        [says("Bad request"), ends(), 0.03, codex(threadStatus={"type": "systemError"})],
        [codex(error={"message": "Bad request", "willRetry": False}), says("Half"), ends()],
    ],
)
async def test_a_turn_marked_as_failed_is_an_error(play, turn):
    result = await play(*turn)
    assert (result.status, result.stop_reason, result.answer) == ("error", "error", None)
    assert (result.finish_reason, "Bad request" in result.error) == ("end_turn", True)


async def test_a_retry_and_an_unknown_notification_are_no_failure(play, caplog):
    status = json.dumps({"jsonrpc": "2.0", "method": "auth/status_update", "params": {}})
    active, idle = (codex(threadStatus={"type": kind}) for kind in ("active", "idle"))
    retry = codex(error={"message": "Reconnecting", "willRetry": True})
    result = await play(status, active, retry, codex(error=None), says("Yes"), idle, ends())
    assert (result.status, result.answer) == ("completed", "Yes")
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


@pytest.fixture
def long_wait(monkeypatch):
    """On a busy machine, the scripted agent can pause for longer than the client would wait."""
    monkeypatch.setattr("sandline_acp._agent._QUIET_TICKS", 40)


async def test_text_that_trails_the_end_is_kept(play, long_wait):
    result = await play(says("The answer"), ends(), 0.03, says(" is"), 0.03, says(" 42"))
    assert result.answer == "The answer is 42"


async def test_trailing_text_does_not_outlast_the_timeout(play, long_wait):
    result = await play(says("On"), ends(), *[0.02, says(" and on")] * 200, timeout=0.3)
    assert (result.status, result.answer) == ("time_limit", None)


@pytest.mark.parametrize(
    ("name", "given", "calls", "expected"),
    [
        ("codex-acp", (120, 30, 230), [CALL], (200, 30)),
        ("OpenCode", (120, 20, 230), [], (200, 30)),
        ("OpenCode", (120, 20, 230), [CALL], (None, None)),
        ("cache-inside", (200, 30, 230), [], (200, 30)),
        ("nonsense", ("many", 30, 230), [], (None, None)),
    ],
)
async def test_usage_has_one_meaning(play, name, given, calls, expected):
    usage = dict(zip(["inputTokens", "outputTokens", "totalTokens"], given, strict=True))
    usage |= {"cachedReadTokens": 80, "thoughtTokens": 10}
    hello = {"agentInfo": {"name": name, "version": "1"}}
    result = await play(*calls, says("Yes"), ends(usage=usage), hello=hello)
    assert (result.usage.input_tokens, result.usage.output_tokens) == expected
    assert result.status == "completed"


async def test_a_turn_costs_what_it_added_to_the_running_total(tmp_path):
    reports = [[spent(0.25), CALL], [spent(1)], [spent(7, "credits")], [spent(2)]]
    turns = [[*report, says("Yes"), ends()] for report in reports]
    async with start_agent(f"local:{tmp_path}", agent(*turns)) as running:
        costs = [(await running.prompt("Hi")).cost for _ in turns]
    assert [cost and cost.usd for cost in costs] == [0.25, 0.75, None, None]
    assert costs[0].source == "agent"


async def test_signing_in(play):
    hello = {"authMethods": METHODS}
    assert (await play(says("In"), ends(), hello=hello, auth="api-key")).answer == "In"
    with pytest.raises(AgentFailed, match=r"--auth.*'api-key'"):
        await play(hello=hello)
    for method, words in {"tui": "a person", "typo": "'api-key'"}.items():
        with pytest.raises(sandline.InvalidRequest, match=words):
            await play(hello=hello, auth=method)


def test_the_command_signs_in_and_passes_mcp_servers(tmp_path):
    header = {"name": "Authorization", "value": f"Bearer {SECRET}"}
    web = {"type": "http", "name": "web", "url": "http://127.0.0.1:1", "headers": [header]}
    (tmp_path / "mcp").write_text(json.dumps([{"name": "files", "command": "serve"}, web]))
    hello = {"authMethods": METHODS, "agentCapabilities": {"mcpCapabilities": {"http": True}}}
    options = ["--auth=api-key", f"--mcp-servers={tmp_path}/mcp", f"--trace={tmp_path}/t"]
    command = agent([says(SECRET), ends()], **hello)
    result = sandline_cli("acp", f"--on=local:{tmp_path}", "--prompt=Hi", *options, *command)
    assert result.returncode == 0, result.stderr
    sent = json.loads((tmp_path / "session.json").read_text())["mcpServers"]
    assert sent == [{"name": "files", "command": "serve", "args": [], "env": []}, web]
    assert SECRET not in (tmp_path / "t").read_text()


@pytest.mark.parametrize(
    ("server", "words"),
    [
        ({"type": "sse", "name": "a", "url": "u"}, "does not support sse"),
        ({"name": "a"}, "command"),
        ({"name": "a", "command": "b", "env": {"A": "1"}}, "env"),
    ],
)
async def test_an_mcp_server_that_cannot_work_is_refused(play, server, words):
    with pytest.raises(sandline.InvalidRequest, match=words):
        await play(mcp_servers=[server])


async def test_the_manuals_mcp_servers_reach_the_agent(play, tmp_path):
    page = (Path(__file__).parents[2] / "docs/acp.md").read_text()
    servers = json.loads(re.search(r"^```text\n(.*?)^```", page, re.M | re.S)[1])
    hello = {"agentCapabilities": {"mcpCapabilities": {"http": True}}}
    await play(ends(), hello=hello, mcp_servers=servers)
    assert json.loads((tmp_path / "session.json").read_text())["mcpServers"] == servers


async def test_terminal_output_is_traced(play):
    def request(method, **params):
        params = {"sessionId": "s", "terminalId": "terminal-1", **params}
        return json.dumps({"jsonrpc": "2.0", "id": 9, "method": method, "params": params})

    def starts(name):
        content = [{"type": "terminal", "terminalId": name}]
        return update("tool_call", toolCallId=name, title="sh", content=content)

    def progress(name, status=None, **meta):
        return update("tool_call_update", toolCallId=name, status=status, _meta=meta)

    await play(
        request("terminal/create", command="echo ours"),
        starts("terminal-1"),
        request("terminal/wait_for_exit"),
        request("terminal/release"),
        progress("terminal-1", "completed"),
        starts("c"),
        *(progress("c", terminal_output_delta={"data": data}) for data in ("the", "irs\n")),
        progress("c", "failed", terminal_exit={"exit_code": 3}),
        ends(),
    )
    results = [event.result.text for event in play.events if event.type == "tool_result"]
    assert results == ["ours\n", "theirs\n[exit status 3]"]
