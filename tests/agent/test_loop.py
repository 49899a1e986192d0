"""The loop and its tools, with a model that is a list of steps."""

import asyncio
import json

import pytest

import sandline
from sandline import AgentStep, ToolCall, ToolResult, Usage
from sandline_agent import Prices, TraceWriter, describe, read_trace, run_agent
from sandline_agent._edit import replace

USAGE = Usage(input_tokens=1000, cached_tokens=400, output_tokens=100)
MALFORMED = AgentStep(stop_reason="malformed_tool_call", error="bad call")


def says(text, stop_reason="done", **more):
    return AgentStep(stop_reason=stop_reason, text=text, usage=USAGE, **more)


def calls(*pairs):
    made = [ToolCall(id=str(n), name=name, arguments=a) for n, (name, a) in enumerate(pairs)]
    return says("", "tool_calls", tool_calls=made)


DONE, BUSY = says("Done"), calls(("shell", {"command": "true"}))


class Scripted:
    def __init__(self, *steps):
        self.steps = list(steps)

    async def step(self, messages, tools=()):
        self.messages, self.tools = messages, tools
        return self.steps.pop(0) if self.steps else await asyncio.Future()


@pytest.fixture
def run(tmp_path):
    async def run(*steps, **settings):
        run.model = Scripted(*steps)
        path = tmp_path / "trace.jsonl"
        result = await run_agent(
            "Work", model=run.model, sandbox=f"local:{tmp_path}", trace=path, **settings
        )
        run.events = read_trace(path)
        run.results = [m for m in run.model.messages if isinstance(m, ToolResult)]
        assert run.events[-1] == result
        return result

    return run


@pytest.mark.parametrize(
    "stop_reason", ["blocked", "malformed_tool_call", "empty", "context_overflow", "error"]
)
async def test_A1_an_error_step_ends_the_run(run, stop_reason):
    result = await run(says("Done", stop_reason, error="why"), DONE, responder=pytest.fail)
    assert (result.status, result.answer, result.error, result.steps) == ("error", None, "why", 1)


async def test_a_session_keeps_its_state_and_says_when_it_has_lost_it(run):
    commands = ["mkdir d; cd d; x=1", "while :; do :; done", "echo $x ${PWD##*/}", "exit 3"]
    steps = [calls(("shell", {"command": each})) for each in [*commands, "echo [$x]", "echo on"]]
    await run(*steps, DONE, session=True, command_timeout=1)
    _, spun, kept, exited, restarted, later = (result.text for result in run.results)
    assert ("timeout" in spun, kept, exited, later) == (True, "1 d\n", "[exit status 3]", "on\n")
    assert restarted.startswith("[the last shell has ended, so this ran in a new one")
    assert restarted.endswith("\n[]\n")
    assert "carry over to the next call," in run.model.tools[0].description


async def test_A1_retries_are_bounded_and_recorded(run):
    result = await run(MALFORMED, BUSY, MALFORMED, MALFORMED, DONE, malformed_retries=1)
    assert (result.status, result.steps) == ("error", 4)
    assert [event.type for event in run.events].count("retry") == 2


@pytest.mark.parametrize(
    ("steps", "settings", "status"),
    [
        ([says("Half", "length")], {}, "output_limit"),
        ([BUSY, BUSY, DONE], {"max_steps": 2}, "step_limit"),
        ([], {"timeout": 0.01}, "time_limit"),
        ([BUSY, DONE], {"max_cost": 0.001, "prices": Prices(input=1, output=1)}, "cost_limit"),
        ([BUSY, DONE], {"max_cost": 100}, "cost_limit"),
    ],
)
async def test_A2_each_limit_has_its_status(run, steps, settings, status):
    result = await run(*steps, **settings)
    assert (result.status, result.answer) == (status, None)


async def test_A2_a_lost_sandbox_ends_the_run(server, proxy):
    def cut(event):
        if event.type == "step":
            proxy.cut_after(1)

    target = server.target(port=proxy.port)
    result = await run_agent("Work", model=Scripted(BUSY, DONE), sandbox=target, on_event=cut)
    assert (result.status, result.steps) == ("sandbox_lost", 1)


async def test_A3_cost_names_its_source_or_is_none(run):
    cost = (await run(BUSY, DONE, prices=Prices(input=2, output=10, cached=1))).cost
    assert (cost.usd, cost.source) == (pytest.approx(0.0052), "caller")
    listed = says("Done", provider="gemini", model="gemini-2.5-flash")
    cost = (await run(listed)).cost
    assert 0 < cost.usd < 0.01
    assert cost.source.startswith("genai-prices ")
    assert (await run(BUSY, listed)).cost is None
    assert (await run(says("Done", provider="gemini", model="home-made"))).cost is None


async def test_responders_and_pauses(run):
    answers = iter(["Go on", None])
    steps = says("Shall I?"), says("One ", "paused"), says("two")
    assert (await run(*steps, responder=lambda messages: next(answers))).answer == "One two"
    assert (await run(*steps, responder=Scripted(says("CONTINUE"), says("Stop.")))).steps == 3
    assert (await run(*steps, responder=Scripted(MALFORMED))).status == "error"


async def test_a_tools_failure_goes_back_to_the_model(run):
    def divide(json: int, by: int = 1) -> dict:
        """Divide."""
        return {"result": json // by}

    expected = [
        (("divide", {"json": 6, "by": 2}), '{"result":3}'),
        (("divide", {"json": 6, "by": 0}), "ZeroDivisionError"),
        (("divide", {"json": "six", "to": 1}), "bad arguments"),
        (("nothing", {}), "no tool is named"),
        (("read_file", {"path": "absent"}), "No such file"),
        (("shell", {"command": "\0"}), "NUL"),
        (("shell", {"command": "[[ a ]] && echo o; echo e >&2; exit 3"}), "o\n[stderr]\ne\n[exit"),
    ]
    result = await run(calls(*(call for call, _ in expected)), DONE, tools=[divide])
    assert result.status == "completed"
    assert [result.is_error for result in run.results] == [False] + [True] * 6
    for result, (_, words) in zip(run.results, expected, strict=True):
        assert words in result.text
    assert run.model.tools[-1].parameters["required"] == ["json"]


async def test_counts_are_bytes_and_cuts_are_visible(run):
    step = calls(
        ("write_file", {"path": "a/b", "content": "é😀\r\n"}),
        ("shell", {"command": "yes | head -c 1000000"}),
        ("shell", {"command": "printf '1\\n2\\n3' >c"}),
        ("read_file", {"path": "c", "offset": 2, "limit": 1}),
    )
    await run(step, DONE, max_tool_output=100)
    written, long, _, lines = (result.text for result in run.results)
    assert written == "Wrote 8 bytes to a/b"
    assert long == "y\n" * 17 + "\n[... 999,932 bytes cut ...]\n" + "y\n" * 17
    assert lines.startswith("2\n[lines 2 to 2 of 3")
    await run(calls(("shell", {"command": "sleep 99"})), DONE, command_timeout=0.05)
    assert "timeout" in run.results[0].text


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\n\xff", b"a\nb", b"a\nx\nb", b"\xef\xbb\xbfa\r\nx\r\nb\r\n\xff"),
        (b"a\r\nb", b"b", b"b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\nc\r\n", b"a\nb\nc\n", b"a\nx\nb\nc\n", b"a\r\nx\nb\nc\r\n"),
        (b"a\r\nb", b"\nb", b"\n\\1", b"a\r\n\\1"),
        (b"a\nb\n", b"a\r\nb", b"x\r\ny", b"x\ny\n"),
    ],
)
def test_an_edit_keeps_line_endings_and_other_bytes(before, old, new, after):
    assert replace(before, old, new, False) == (after, 1)


@pytest.mark.parametrize("old", [b"", b"b", b"aa"])
def test_an_edit_needs_one_place(old):
    with pytest.raises(ValueError, match="`old` is"):
        replace(b"aaa", old, b"x", False)


async def test_keys_reach_neither_commands_nor_the_trace(run, tmp_path, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "canary-0123456789")
    monkeypatch.setenv("ALIAS", "canary-0123456789")
    (tmp_path / "saved").write_text("canary-0123456789")
    step = calls(("shell", {"command": "env >seen"}), ("read_file", {"path": "saved"}))
    await run(step, says("canary-0123456789"), env={"PASSED": "yes"})
    assert "PASSED=yes" in (tmp_path / "seen").read_text()
    assert run.results[1].text == "[redacted]"
    for name in ("seen", "trace.jsonl"):
        assert "canary" not in (tmp_path / name).read_text()


def test_a_trace_is_readable_wherever_it_was_cut(tmp_path):
    path = tmp_path / "trace"
    with TraceWriter(path, prompt="é\u2028\udc80", model="m") as trace:
        trace.step(says("\x1b[2J😀"))
        assert "\\x1b[2J😀" in describe(read_trace(path)[1])
    whole, events = path.read_bytes(), read_trace(path)
    assert (events[0].prompt, events[-1].status) == ("é\u2028\udc80", "cancelled")
    for size in range(whole.index(b"\n"), len(whole), 37):
        path.write_bytes(whole[:size])
        assert read_trace(path) == events[: whole[: size + 1].count(b"\n")]


def test_what_is_no_trace_is_neither_read_nor_replaced(tmp_path):
    path = tmp_path / "notes"
    path.write_text("precious")
    refused = pytest.raises(sandline.InvalidRequest, match="not a trace")
    with refused, TraceWriter(path, prompt="t", model="m"):
        pass
    with pytest.raises(sandline.InvalidRequest, match="not a trace"):
        read_trace(path)
    assert path.read_text() == "precious"
    path.write_text(json.dumps({"type": "start", "version": 2}))
    with pytest.raises(sandline.InvalidRequest, match="upgrade"):
        read_trace(path)
