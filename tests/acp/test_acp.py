import asyncio
import hashlib
import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import sandline
from sandline_acp import AgentFailed, run_prompt, start_agent
from sandline_agent import read_trace
from tests.support import containers, daytona
from tests.support.plugins import SANDLINE, assert_one_line, sandline_cli
from tests.support.processes import is_alive

SIZES = (4095, 4096, 4097, 64 << 10, 5_000_000)
SLOW_TARGETS = ("ssh", "namespace", "daytona-v2", "daytona-v0")

# Replies with the prompt's own JSON text, and then with the stop reason in $1.
SHELL_AGENT = r"""
answer() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$1" "$2"; }
read -r _ && answer 0 '{"protocolVersion":1}' && read -r _ && answer 1 '{"sessionId":"s"}'
for id in 2 3 4 5 6; do
    printf '%s' '{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":' \
        '{"sessionUpdate":"agent_message_chunk","content":' >"$HOME/reply"
    head -n 1 | cut -d[ -f2 | cut -d] -f1 | tr -d '\n' >>"$HOME/reply"
    cat "$HOME/reply"; echo '}}}'; answer $id "{\"stopReason\":\"$1\"}"
done
"""


def awkward(size):
    unit = 'a\r\n\x00\x03\x04\x1b\x7f😀"\\\u2028'
    return unit * (size // len(unit.encode())) + "x" * (size % len(unit.encode()))


async def assert_echoes_exactly(agent):
    for size in SIZES:
        result = await agent.prompt(text := awkward(size))
        exact = result.answer == text
        assert exact, (size, result.status, result.error)
        yield text


@pytest.mark.parametrize(
    "target",
    ["local", "pty", *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_TARGETS)],
    indirect=True,
)
async def test_prompts_and_replies_are_exact(target, sdk_agent, tmp_path):
    async with start_agent(target, sdk_agent) as agent:
        async for text in assert_echoes_exactly(agent):
            digest = hashlib.sha256(text.encode()).hexdigest()
            assert (tmp_path / "prompt.sha256").read_text() == digest


@pytest.mark.slow
async def test_a_shell_agent_is_exact_in_a_container_via_daytona():
    with containers.podman() as podman, podman.container() as name, daytona.stand_in() as service:
        async with (
            sandline.connect(podman.target(name), via=service.target()) as box,
            start_agent(box, ["sh", "-c", SHELL_AGENT, "sh", "end_turn"]) as agent,
        ):
            assert len([text async for text in assert_echoes_exactly(agent)]) == len(SIZES)


@pytest.mark.parametrize(
    ("word", "stop_reason", "status"),
    [
        ("end_turn", "done", "completed"),
        ("max_tokens", "length", "output_limit"),
        ("max_turn_requests", "length", "step_limit"),
        ("refusal", "blocked", "error"),
        ("cancelled", "error", "cancelled"),
        ("something_new", "error", "error"),
    ],
)
async def test_stop_reasons_are_normalised_and_kept(tmp_path, word, stop_reason, status):
    command = ["sh", "-c", SHELL_AGENT, "sh", word]
    result = await run_prompt("Hi", sandbox="local", command=command, env={"HOME": str(tmp_path)})
    assert (result.finish_reason, result.stop_reason, result.status) == (word, stop_reason, status)
    assert result.answer == ("Hi" if status == "completed" else None)


@pytest.mark.parametrize("target", ["namespace"], indirect=True)
async def test_files_terminals_noise_and_stderr(target, sdk_agent, caplog):
    async with start_agent(target, sdk_agent) as agent:
        assert (await agent.prompt("/files")).answer == "2é\r\n-32002"
        assert not Path("/tmp/sandline-acp-note").exists()
        assert (await agent.prompt("/terminals")).answer == r"3 '\r\n3' True 143"
        assert (await agent.prompt("/noisy")).answer == "clean"
    for noise in ("banner", "ours", "glued>"):
        assert noise in caplog.text


async def test_a_callback_decides_each_permission(sdk_agent, tmp_path):
    answers = iter([True, False])
    async with start_agent(f"local:{tmp_path}", sdk_agent, permission=lambda _: next(answers)) as a:
        outcomes = [(await a.prompt("/permission")).answer for _ in range(2)]
    assert outcomes == ["allow_once", "reject_once"]


async def test_a_message_past_the_limit_is_refused_each_way(sdk_agent, tmp_path):
    async with start_agent(f"local:{tmp_path}", sdk_agent, max_message=10_000) as agent:
        with pytest.raises(sandline.InvalidRequest, match="max_message"):
            await agent.prompt("x" * 10_000)
        assert (await agent.prompt("still there")).answer == "still there"
        with pytest.raises(sandline.OutputLimitExceeded, match="max_message"):
            await agent.prompt("é" * 2500)  # the SDK escapes it to three times its size


async def test_an_agent_killed_mid_turn(sdk_agent, tmp_path):
    pids, env = [], {"MY_TOKEN": "a-secret-of-some-length"}

    def kill(update):
        pids.extend(update.content.text.split())
        os.kill(int(pids[0]), signal.SIGKILL)

    async with start_agent(f"local:{tmp_path}", sdk_agent, env=env, on_update=kill) as agent:
        with pytest.raises(AgentFailed, match=r"status is 137.*last words \[redacted\]") as caught:
            await agent.prompt("/hang", trace=tmp_path / "trace")
        assert not any(map(is_alive, pids))
    assert caught.value.returncode == 137
    _, said, end = read_trace(tmp_path / "trace")
    assert (said.step.text.split(), end.status) == (pids, "error")


async def test_a_timeout_cancels_and_then_ends_the_tree(sdk_agent, tmp_path):
    said = []
    async with start_agent(f"local:{tmp_path}", sdk_agent, on_update=said.append) as agent:
        result = await agent.prompt("/hang", timeout=1)
        assert not any(map(is_alive, said[0].content.text.split()))
    assert (result.status, (tmp_path / "cancelled").exists()) == ("time_limit", True)
    assert "last words" in result.error


async def test_an_agent_that_never_answers():
    with pytest.raises(AgentFailed, match=r"no ACP answer.*status is 143.*login please"):
        await run_prompt(
            "Hi", sandbox="local", command="echo login please >&2; sleep 300", start_timeout=2
        )


async def test_a_turn_completes_with_the_link_cut_ten_times(server, proxy, sdk_agent, tmp_path):
    target = server.target("root-dash", port=proxy.port, path=tmp_path) + "&resume=60"
    async with start_agent(target, sdk_agent, on_update=lambda _: proxy.cut()) as agent:
        result = await agent.prompt("/count")
    assert (result.status, result.answer, proxy.connections) == ("completed", "0123456789", 11)


async def test_a_lost_link_is_not_the_agents_failure(server, proxy, sdk_agent, tmp_path):
    user = "root-dash" if os.geteuid() == 0 else "dash"
    target = server.target(user, port=proxy.port, path=tmp_path)
    async with start_agent(target, sdk_agent, on_update=lambda _: proxy.cut()) as agent:
        with pytest.raises(sandline.ConnectionLost):
            await asyncio.wait_for(agent.prompt("/hang", trace=tmp_path / "trace"), 60)
    assert read_trace(tmp_path / "trace")[-1].status == "sandbox_lost"


@pytest.mark.parametrize(("flags", "answer"), [([], b"reject_once"), (["--allow"], b"allow_once")])
def test_the_command(sdk_agent, tmp_path, flags, answer):
    arguments = [f"--on=local:{tmp_path}", "--prompt=-", f"--trace={tmp_path}/t", *flags]
    result = sandline_cli("acp", *arguments, "--", *sdk_agent, input=b"/permission")
    assert (result.returncode, result.stdout) == (0, answer)
    for shown in (result.stderr, sandline_cli("trace", tmp_path / "t").stdout):
        assert b"rm \\x1b[2J" in shown
        assert b"done (end_turn)" in shown


def test_the_command_asks_on_a_terminal(sdk_agent, tmp_path):
    master, slave = pty.openpty()
    command = [
        "setsid",
        "--ctty",
        SANDLINE,
        "acp",
        f"--on=local:{tmp_path}",
        "--prompt=/permission",
    ]
    pipes = {"stdin": slave, "stdout": subprocess.PIPE, "stderr": slave}
    os.write(master, b"typed before the question, and so no answer\n")
    with subprocess.Popen([*command, *sdk_agent], **pipes) as cli:
        seen = b""
        while b"[y/N]" not in seen:
            seen += os.read(master, 4096)
        os.write(master, b"y\n")
        assert cli.stdout.read() == b"allow_once"
    os.close(master)
    os.close(slave)


def test_a_signal_cancels_and_then_ends_the_tree(sdk_agent, tmp_path):
    command = [SANDLINE, "acp", f"--on=local:{tmp_path}", "--prompt=/hang", f"--trace={tmp_path}/t"]
    with subprocess.Popen([*command, *sdk_agent], stdout=subprocess.PIPE) as cli:
        pids = cli.stdout.readline().split()
        cli.terminate()
        assert cli.wait() == 143
    assert not any(map(is_alive, pids))
    assert (tmp_path / "cancelled").exists()
    assert read_trace(tmp_path / "t")[-1].status == "cancelled"


def test_a_missing_agent_gets_one_line():
    result = sandline_cli("acp", "--on=local", "--prompt=Hi", "no-such-agent", "--acp")
    assert_one_line(result, "status is 127", "no-such-agent")


def test_the_docs_example_runs(sdk_agent, tmp_path):
    page = (Path(__file__).parents[2] / "docs/acp.md").read_text()
    (example,) = re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)
    program = example.replace('["gemini", "--acp"]', repr(sdk_agent))
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    assert printed == b"completed Say hello\n"
