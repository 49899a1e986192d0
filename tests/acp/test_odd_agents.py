"""Agents that stretch the protocol, played from a list of raw lines."""

import json

import pytest

import sandline
from sandline_acp import run_prompt
from sandline_acp._transport import StdioTransport
from tests.support.plugins import sandline_cli
from tests.support.work import measured

SECRET = "tok-1234567890-abc"
_PLAYER = r"""
answer() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$1" "$2"; }
read -r _ && answer 0 '{"protocolVersion":1}' && read -r _ && answer 1 '{"sessionId":"s"}'
read -r _
for line; do
    case $line in READ) read -r got && echo "$got" >got ;; *) printf '%s\n' "$line" ;; esac
done
answer 2 '{"stopReason":"end_turn"}'; cat >/dev/null
"""
_OPTIONS = [
    {"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")
]


def player(*lines):
    return ["sh", "-c", _PLAYER, "sh", *lines]


def update(kind, session="s", **fields):
    params = {"sessionId": session, "update": {"sessionUpdate": kind, **fields}}
    return json.dumps({"jsonrpc": "2.0", "method": "session/update", "params": params})


def says(text, session="s"):
    return update("agent_message_chunk", session, content={"type": "text", "text": text})


def asks(**raw_input):
    call = {"toolCallId": "t", "title": "curl", "rawInput": raw_input}
    params = {"sessionId": "s", "toolCall": call, "options": _OPTIONS}
    request = {"jsonrpc": "2.0", "id": 9, "method": "session/request_permission", "params": params}
    return json.dumps(request)


async def play(*lines, sandbox="local", **settings):
    return await run_prompt("Hi", sandbox=sandbox, command=player(*lines), **settings)


def test_many_messages_on_one_line_take_work_in_proportion():
    def cost(count):
        line = json.dumps({"id": 1, "result": "x" * 2000, "jsonrpc": "2.0"}).encode() * count
        messages, _, allocated = measured(list, StdioTransport(None, 0, str)._messages_in(line))
        assert len(messages) == count
        return allocated / count

    assert cost(200) < 1.2 * cost(20)


async def test_the_answer_is_all_and_only_what_this_session_said():
    lines = [says("one ") + "noise" + says("two "), says("theirs", "s2")]
    assert (await play(*lines, says("\ud83d"), says("\ude00"))).answer == "one two 😀"


async def test_a_damaged_message_is_not_skipped_as_noise():
    with pytest.raises(sandline.IntegrityError):
        await play(says("one"), says("two")[:-5])


async def test_arguments_that_come_later_are_recorded():
    events = []
    await play(
        says("First"),
        update("tool_call", toolCallId="t", title="Terminal", status="pending", rawInput={}),
        update("tool_call_update", toolCallId="t", rawInput={"command": "rm x"}),
        update("tool_call_update", toolCallId="t", status="completed"),
        on_event=events.append,
    )
    step = events[1].step
    assert (step.text, step.tool_calls[0].arguments) == ("First", {"command": "rm x"})


async def test_nothing_is_granted_after_a_cancel(tmp_path):
    await play("READ", asks(), "READ", sandbox=f"local:{tmp_path}", permission=True, timeout=0.5)
    assert "allow_once" not in (tmp_path / "got").read_text()


def test_the_command_shows_no_secret_and_no_half_character(tmp_path):
    lines = [update("newer", text=SECRET), asks(h=SECRET), "READ", says("\ud83d"), says("\ude00")]
    arguments = [f"--on=local:{tmp_path}", "--prompt=Hi", "-e", "MY_TOKEN", "--", *player(*lines)]
    result = sandline_cli("acp", *arguments, env={"MY_TOKEN": SECRET})
    assert (result.returncode, result.stdout.decode()) == (0, "😀")
    assert b"refused curl" in result.stderr
    assert SECRET.encode() not in result.stderr
