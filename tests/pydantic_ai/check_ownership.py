"""No sandbox and no process outlives the block."""

import asyncio
import sys
from contextlib import suppress

import anyio
import pytest
from pydantic_ai.workspaces import WorkspaceUnavailableError

import sandline
from sandline_pydantic_ai import SandlineWorkspace
from tests.pydantic_ai.support import agent, shell_call
from tests.support.processes import is_alive, until

CLIENT = """
import asyncio, sys
from sandline_pydantic_ai import SandlineWorkspace

async def main():
    async with SandlineWorkspace(sys.argv[1]) as sandboxes:
        print(await sandboxes.backend().working_dir(), flush=True)
        await asyncio.Event().wait()

asyncio.run(main())
"""


async def test_a_failure_leaves_no_container(docker):
    with suppress(ZeroDivisionError):
        async with SandlineWorkspace(docker.new()) as sandboxes:
            await agent(sandboxes, shell_call("true")).run("go")
            assert docker.leftovers()
            raise ZeroDivisionError
    assert docker.leftovers() == []


async def test_a_cancellation_while_opening_leaves_no_container(docker):
    async def work():
        async with SandlineWorkspace(docker.new()) as sandboxes:
            await agent(sandboxes, shell_call("sleep 600")).run("go")

    task = asyncio.create_task(work())
    await until(docker.leftovers)
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task
    assert docker.leftovers() == []


async def test_a_cancelled_anyio_scope_leaves_no_process(tmp_path):
    pids = tmp_path / "pids"

    async def work():
        async with SandlineWorkspace(f"local:{tmp_path}") as sandboxes:
            background = shell_call("setsid sleep 600 & echo $! >new")
            foreground = shell_call("echo $$ >>new; mv new pids; exec sleep 600")
            await agent(sandboxes, background, foreground).run("go")

    async with anyio.create_task_group() as group:
        group.start_soon(work)
        await until(pids.exists)
        group.cancel_scope.cancel()
    assert [is_alive(pid) for pid in pids.read_text().split()] == [False, False]


async def test_a_killed_client_leaves_no_container(docker):
    argv = [sys.executable, "-c", CLIENT, docker.new()]
    client = await asyncio.create_subprocess_exec(*argv, stdout=asyncio.subprocess.PIPE)
    try:
        assert await client.stdout.readline() == b"/\n"
        assert docker.leftovers()
    finally:
        client.kill()
        await client.communicate()
    await until(lambda: not docker.leftovers())


async def test_a_container_that_is_removed_from_outside_is_not_replaced(docker):
    async with SandlineWorkspace(docker.new()) as sandboxes:
        backend = sandboxes.backend()
        await backend.working_dir()
        command = asyncio.create_task(backend.run(["sleep", "600"]))
        await asyncio.to_thread(docker.remove_containers)
        for call in (command, backend.exists("/")):
            with pytest.raises(WorkspaceUnavailableError):
                await call
        assert docker.leftovers() == []


async def test_nothing_opens_after_the_block():
    async with SandlineWorkspace("local") as sandboxes:
        used, unused = sandboxes.backend(), sandboxes.backend()
        await used.working_dir()
    for backend in (used, unused):
        with pytest.raises(WorkspaceUnavailableError):
            await backend.run(["true"])


async def test_a_sandbox_that_could_not_open_is_tried_again(tmp_path):
    async with SandlineWorkspace(f"local:{tmp_path}/late") as sandboxes:
        backend = sandboxes.backend()
        with pytest.raises(WorkspaceUnavailableError):
            await backend.working_dir()
        (tmp_path / "late").mkdir()
        assert await backend.working_dir() == f"{tmp_path}/late"


async def test_an_open_sandbox_stays_its_callers(tmp_path):
    async with sandline.connect(f"local:{tmp_path}") as box:
        async with SandlineWorkspace(box) as sandboxes:
            await agent(sandboxes, shell_call("echo hi >note")).run("go")
        assert await box.read_file("note") == b"hi\n"
