"""A real deep agent, with a scripted model."""

import asyncio
import os

import pytest
from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend
from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, ToolMessage

import sandline.sync
from sandline_deepagents import SandlineBackend
from tests.support.adapters import cut_during_a_command, run_example

ASK = {"messages": "Go."}


class Scripted(FakeMessagesListChatModel):
    def bind_tools(self, tools, **settings):
        return self


def scripted(*calls):
    steps = [
        AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": f"call{number}"}])
        for number, (name, arguments) in enumerate(calls)
    ]
    return Scripted(responses=[*steps, AIMessage("Done.")])


def editing(path):
    return scripted(
        ("write_file", {"file_path": path, "content": "print(6 * 6)\n"}),
        ("edit_file", {"file_path": path, "old_string": "* 6", "new_string": "* 7"}),
        ("read_file", {"file_path": path}),
        ("execute", {"command": f"python3 {path}"}),
    )


def assert_edited_and_ran(result):
    *_, read, ran = (each.content for each in result["messages"] if isinstance(each, ToolMessage))
    assert "print(6 * 7)" in read
    assert ran.startswith("42\n")


def test_the_example_edits_a_file_and_runs_it_in_a_container(docker):
    with docker.debian_container() as name:
        names = run_example("deepagents", docker.target(name), model=editing("/tmp/hello.py"))
        assert_edited_and_ran(names["result"])
        assert docker("exec", name, "cat", "/tmp/hello.py") == "print(6 * 7)"


async def test_an_async_sandbox_serves_ainvoke_and_says_why_not_invoke(server):
    async with sandline.connect(server.target()) as box:
        model = editing(f"{server.home()}/hello.py")
        agent = create_deep_agent(model, backend=SandlineBackend(box))
        assert_edited_and_ran(await agent.ainvoke(ASK))
        with pytest.raises(sandline.Unsupported, match="ainvoke"):
            agent.invoke(ASK)


def test_long_output_is_moved_to_the_place_that_the_docs_suggest(tmp_path):
    with sandline.sync.connect("local") as box:
        backend = CompositeBackend(SandlineBackend(box), routes={}, artifacts_root=str(tmp_path))
        model = scripted(("execute", {"command": "seq 50000"}))
        result = create_deep_agent(model, backend=backend).invoke(ASK)
    [saved] = (tmp_path / "large_tool_results").iterdir()
    assert str(saved) in result["messages"][2].content
    assert saved.read_text().split()[:50000] == [str(n + 1) for n in range(50000)]


async def test_cancelling_the_run_ends_its_command(tmp_path):
    os.mkfifo(tmp_path / "pid")
    with sandline.sync.connect("local", directory=tmp_path) as box:
        model = scripted(("execute", {"command": "echo $$ >pid; exec sleep 600"}))
        agent = create_deep_agent(model, backend=SandlineBackend(box))
        run = asyncio.create_task(agent.ainvoke(ASK))
        pid = int(await asyncio.to_thread((tmp_path / "pid").read_text))
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run
        assert box.run(f"kill -0 {pid}").returncode


@pytest.mark.parametrize("how", ["invoke", "ainvoke"])
async def test_a_lost_link_ends_the_run_from_every_tool(server, proxy, how):
    directory = str(server.home())
    file = {"file_path": f"{directory}/note"}
    calls = {
        "execute": {"command": "true"},
        "ls": {"path": directory},
        "read_file": file,
        "write_file": {**file, "content": "a"},
        "edit_file": {**file, "old_string": "a", "new_string": "b"},
        "delete": file,
        "glob": {"pattern": "*", "path": directory},
        "grep": {"pattern": "a", "path": directory},
    }
    with sandline.sync.connect(server.target(port=proxy.port)) as box:
        model = scripted()
        agent = create_deep_agent(model, backend=SandlineBackend(box))
        proxy.refuse()
        for call in calls.items():
            model.responses, model.i = scripted(call).responses, 0
            with pytest.raises((sandline.ConnectionLost, sandline.ConnectFailed)):
                agent.invoke(ASK) if how == "invoke" else await agent.ainvoke(ASK)


def test_a_link_lost_during_a_command_ends_the_run(server, proxy):
    with (
        sandline.sync.connect(server.target(port=proxy.port)) as box,
        cut_during_a_command(server, proxy) as command,
    ):
        model = scripted(("execute", {"command": command}))
        with pytest.raises(sandline.ConnectionLost):
            create_deep_agent(model, backend=SandlineBackend(box)).invoke(ASK)
