"""A reply's text, as it arrives."""

import os
import pty
import subprocess
from contextlib import suppress

from sandline_agent import run_agent
from sandline_agent._events import Step
from sandline_agent._show import Progress
from tests.agent.test_loop import DONE, Scripted, says
from tests.support import gemini
from tests.support.plugins import SANDLINE


async def test_text_arrives_before_the_step_ends_and_holds_no_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "canary-0123456789")
    seen = []

    class Streaming:
        async def step(self, messages, tools=(), *, on_text):
            on_text("It is canary-01")
            assert seen == ["It is "]
            on_text("23456789, yes")
            return says("It is canary-0123456789, yes")

    await run_agent("Work", model=Streaming(), sandbox="local", on_text=seen.append)
    assert "".join(seen) == "It is [redacted], yes"


async def test_a_model_that_cannot_stream_gives_its_text_at_the_end():
    seen = []
    await run_agent("Work", model=Scripted(DONE), sandbox="local", on_text=seen.append)
    assert seen == ["Done"]


def test_a_terminal_shows_the_text_once_and_as_text(tmp_path):
    master, slave = pty.openpty()
    command = [SANDLINE, "agent", f"--on=local:{tmp_path}", "--model=gemini:m", "Work"]
    with gemini.Endpoint(gemini.says("One\x1b[2J\ntwo")) as served:
        subprocess.run(command, env=os.environ | served.env, stderr=slave, check=True)
    os.close(slave)
    shown = b""
    with suppress(OSError):
        while piece := os.read(master, 4096):
            shown += piece
    os.close(master)
    assert b"\n    One\\x1b[2J\r\n    two\r\nstep 1: done" in shown
    assert shown.count(b"two") == 1


def test_the_real_text_is_shown_if_other_text_streamed():
    shown = []
    progress = Progress(shown.append)
    progress.on_text("It is 5")
    progress.on_text("It is 4")
    progress.on_event(Step(number=1, step=says("It is 4")))
    assert shown[-1].endswith("\n    It is 4\n")
