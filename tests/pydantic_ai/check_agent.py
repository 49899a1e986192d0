"""What a real agent can do, and what its model is never shown."""

import ast
import asyncio
import errno
import re
from pathlib import Path

import pytest
from pydantic_ai.exceptions import UserError
from pydantic_ai.workspaces import WorkspaceUnavailableError

import sandline
from sandline.plugin import file_error
from sandline_pydantic_ai import SandlineWorkspace
from tests.pydantic_ai.support import agent, scripted, shell_call
from tests.support import containers, sshd
from tests.support.processes import until

EDIT = ("edit", {"path": "greet.sh", "old": "hello", "new": "goodbye"})


async def test_the_example_in_the_docs(docker, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/adapters.md").read_text()
    source = re.search(r"^## pydantic-ai\n.*?^```python\n(.*?)^```", page, re.M | re.S)[1]
    source = re.sub(r'Agent\(".*?"\)', "Agent(model)", source)
    docker("tag", containers.IMAGE, "debian:12")
    for name, value in docker.variables.items():
        monkeypatch.setenv(name, value)
    model = scripted(shell_call("echo 'echo $((6 * 7))' >hello.sh; sh hello.sh"))
    await eval(compile(source, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {"model": model})
    assert re.search(r"stdout='42\\n'.* echo \$", capsys.readouterr().out)


async def test_an_agent_edits_a_file_and_runs_it_and_only_its_conversation_sees_it(docker):
    async with SandlineWorkspace(docker.new()) as sandboxes:
        write = shell_call("echo 'echo hello' >greet.sh; chmod +x greet.sh")
        first = await agent(sandboxes, write, EDIT, shell_call("./greet.sh")).run("go")
        assert first.output == "goodbye\n"

        look = shell_call("cat greet.sh || echo none")
        again = await agent(sandboxes, look).run("go", message_history=first.all_messages())
        assert again.output == "echo goodbye\n"
        assert (await agent(sandboxes, look).run("go")).output == "none\n"

        await sandboxes.destroy(first.workspace.ref)
        assert len(docker.leftovers()) == 1
        with pytest.raises(UserError, match="workspace='new'"):
            await agent(sandboxes, look).run("go", message_history=first.all_messages())
    assert docker.leftovers() == []


async def test_a_cut_link_ends_the_run_and_a_later_run_reconnects(server, proxy):
    seen, started = [], server.home() / "before-the-cut"
    async with SandlineWorkspace(server.target(port=proxy.port)) as sandboxes:
        backend = sandboxes.backend()
        waiting = agent(sandboxes, shell_call(f"touch {started}; sleep 600"), seen=seen)
        run = asyncio.create_task(waiting.run("go", workspace=backend))
        await until(started.exists)
        proxy.cut()
        with pytest.raises(WorkspaceUnavailableError) as caught:
            await run
        assert isinstance(caught.value.__cause__, sandline.ConnectionLost)
        assert seen == ["go"]
        later = await agent(sandboxes, shell_call("echo back")).run("go", workspace=backend.ref)
        assert later.output == "back\n"


@pytest.mark.parametrize(
    "fault",
    [
        sandline.IntegrityError("damaged"),
        sandline.ConnectionLost("cut"),
        sandline.ConnectFailed("unreachable"),
        file_error(errno.EIO, "greet.sh"),
    ],
    ids=repr,
)
async def test_a_failed_transfer_ends_the_run(tmp_path, monkeypatch, fault):
    async def fail(*arguments):
        raise fault

    seen = []
    (tmp_path / "greet.sh").touch()
    monkeypatch.setattr(sandline.Sandbox, "write_file", fail)
    async with SandlineWorkspace(f"local:{tmp_path}") as sandboxes:
        with pytest.raises(WorkspaceUnavailableError) as caught:
            await agent(sandboxes, EDIT, seen=seen).run("go")
    assert (caught.value.__cause__, seen) == (fault, ["go"])


@pytest.mark.parametrize("target", ["nonsense:", "local:/no/such/directory", "local:?bad=1"])
async def test_a_bad_target_ends_the_run(target):
    async with SandlineWorkspace(target) as sandboxes:
        with pytest.raises(WorkspaceUnavailableError, match="could not open"):
            await agent(sandboxes, EDIT).run("go")


async def test_the_model_is_told_of_its_own_mistakes(tmp_path):
    seen = []
    async with SandlineWorkspace(f"local:{tmp_path}") as sandboxes:
        await agent(sandboxes, EDIT, shell_call("echo \0"), seen=seen).run("go")
    assert "No such file" in seen[1]
    assert "NUL" in seen[2]


async def test_messages_hold_nothing_of_the_target(server):
    target = server.target("bash:pa%20ss%40word")
    async with SandlineWorkspace(target) as sandboxes:
        result = await agent(sandboxes, shell_call("true")).run("go")
        shown = f"{result.all_messages_json()} {sandboxes!r} {result.workspace.backend!r}"
    assert result.workspace.ref.id in shown
    for secret in (sshd.PASSWORD, "pa%20ss", "127.0.0.1", str(server.identity)):
        assert secret not in shown


async def test_forgetting_the_block_is_explained():
    with pytest.raises(UserError, match="async with"):
        await agent(SandlineWorkspace("local")).run("go")
