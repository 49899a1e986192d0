"""End to end: the loop, the real SDK and the scripted endpoint."""

import os
import signal
import subprocess

import pytest

from sandline_agent import read_trace, run_agent
from tests.support.gemini import KEY, Endpoint, calls, reply, says
from tests.support.plugins import SANDLINE, assert_one_line, sandline_cli

MODEL = "gemini:gemini-2.5-flash"
BAD = "MALFORMED_FUNCTION_CALL"


@pytest.fixture
def endpoint(monkeypatch):
    for name in [name for name in os.environ if name.startswith("GOOGLE_")]:
        monkeypatch.delenv(name)
    with Endpoint() as running:
        for name, value in running.env.items():
            monkeypatch.setenv(name, value)
        yield running
    assert not running.refusals


@pytest.mark.parametrize(
    "body",
    [reply([], BAD), calls(shell={"command": "touch ran"}, finish=BAD)],
    ids=["bare", "call"],
)
async def test_a_malformed_call_is_an_error_and_nothing_follows(endpoint, tmp_path, body):
    endpoint.script += [body, says("Done")]
    path = tmp_path / "trace"
    await run_agent(
        "Work", model=MODEL, sandbox=f"local:{tmp_path}", responder=pytest.fail, trace=path
    )
    _, recorded, end = read_trace(path)
    assert (recorded.step.stop_reason, recorded.step.finish_reason) == ("malformed_tool_call", BAD)
    assert (end.status, len(endpoint.requests), os.listdir(tmp_path)) == ("error", 1, ["trace"])


async def test_a_large_file_is_read_edited_and_tested_over_ssh(endpoint, server):
    content = b"".join(b"line %07d \xc3\xa9\xff\r\n" % n for n in range(120_000))
    assert len(content) > 2_000_000
    path = server.home() / "agent-large.txt"
    owner = server.home().stat()
    path.write_bytes(content)
    os.chown(path, owner.st_uid, owner.st_gid)
    endpoint.script += [
        calls(read_file={"path": path.name}),
        calls(
            edit_file={"path": path.name, "old": "line 0060000", "new": "fixed\n😀"},
            shell={"command": f"grep -ac ^fixed {path.name}"},
        ),
        says("Fixed"),
    ]
    result = await run_agent("Fix it", model=MODEL, sandbox=server.target())
    assert (result.status, result.answer, result.tool_calls) == ("completed", "Fixed", 3)
    assert "bytes cut" in endpoint.requests[1].results[0]["output"]
    assert endpoint.requests[2].results[1] == {"output": "1\n"}
    assert path.read_bytes() == content.replace(b"line 0060000", "fixed\r\n😀".encode())
    path.unlink()


def test_the_command_answers_on_stdout_and_its_trace_can_be_shown(endpoint, tmp_path):
    endpoint.script += [calls(shell={"command": "env >seen; echo héllo"}), says("Done")]
    path = tmp_path / "trace"
    words = "agent", "--on", f"local:{tmp_path}", "--model", MODEL, "--trace", path, "-"
    result = sandline_cli(*words, input=b"\xef\xbb\xbfWork")
    assert (result.returncode, result.stdout) == (0, b"Done\n"), result.stderr
    assert endpoint.requests[0].body["contents"][0]["parts"] == [{"text": "Work"}]
    assert KEY not in (tmp_path / "seen").read_text() + path.read_text()
    assert b"completed: 2 steps, 1 tool call," in result.stderr
    assert sandline_cli("trace", path).stdout == result.stderr


def test_the_command_needs_a_target():
    assert_one_line(sandline_cli("agent", "--model", MODEL, "Work"), "--on")


@pytest.mark.slow
def test_the_command_fails_when_the_run_does(endpoint, tmp_path):
    endpoint.script.append(reply([], BAD))
    result = sandline_cli("agent", "-q", "--on", f"local:{tmp_path}", "--model", MODEL, "Work")
    assert (result.returncode, result.stdout) == (1, b"")
    assert BAD.encode() in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "ending"), [(signal.SIGINT, b"cancelled: 1 step"), (signal.SIGKILL, b"unfinished")]
)
def test_a_stopped_run_leaves_a_readable_trace(endpoint, tmp_path, number, ending):
    endpoint.script.append(calls(shell={"command": "sleep 99"}))
    path = tmp_path / "trace"
    words = SANDLINE, "agent", "--on", f"local:{tmp_path}", "--model", MODEL, "--trace", path, "Go"

    with subprocess.Popen(words, stderr=subprocess.PIPE) as process:
        assert any(line.startswith(b"step 1") for line in process.stderr)
        process.send_signal(number)
        process.wait()
    assert ending in sandline_cli("trace", path).stdout
