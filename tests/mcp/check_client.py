"""The official client against `sandline mcp`."""

import asyncio
import base64

import mcp
import pytest

from tests.mcp.support import client, text_of
from tests.support.processes import is_alive, until

# Clients' settings and prompts name these, so they are kept. A star marks a required argument.
TOOLS = {
    "shell": "command*",
    "read_file": "path* offset limit",
    "write_file": "path* content*",
    "edit_file": "path* old* new* replace_all",
    "start_job": "command*",
    "read_job": "id* wait",
    "list_jobs": "",
    "remove_job": "id*",
}
GIF = b"GIF89a\xfb\xff\xbf\0;"


async def test_the_tools(tmp_path):
    """One server for all of them, since starting it is the slow part."""
    async with client(f"local:{tmp_path}", "-e", "WHO=you", "--max-tool-output=2000") as session:
        await lists_its_tools(session)
        await takes_overlapping_calls(session, tmp_path)
        await edits_a_file_and_runs_it(session)
        await fits_any_output(session, tmp_path)
        await ends_a_cancelled_command(session, tmp_path)
        await runs_jobs(session, tmp_path)


async def lists_its_tools(session):
    tools = (await session.list_tools()).tools
    for tool in tools:
        required = tool.input_schema.get("required", [])
        arguments = [name + "*" * (name in required) for name in tool.input_schema["properties"]]
        assert " ".join(arguments) == TOOLS[tool.name]
    assert [tool.name for tool in tools] == list(TOOLS)
    harmless = [tool.name for tool in tools if tool.annotations.read_only_hint]
    assert harmless == ["read_file", "read_job", "list_jobs"]
    assert [tool.name for tool in tools if tool.annotations.open_world_hint] == [
        "shell",
        "start_job",
    ]


async def takes_overlapping_calls(session, work):
    (work / "letters").write_text("abcd")
    edits = [text_of(session, "edit_file", path="letters", old=x, new=x.upper()) for x in "abcd"]
    counts = [text_of(session, "shell", command="echo $((n += 1))") for _ in range(3)]
    assert sorted((await asyncio.gather(*counts, *edits))[:3]) == ["1\n", "2\n", "3\n"]
    assert (work / "letters").read_text() == "ABCD"


async def edits_a_file_and_runs_it(session):
    await text_of(session, "write_file", path="src/greet.sh", content="echo Goodbye $WHO\n")
    await text_of(session, "edit_file", path="src/greet.sh", old="Goodbye", new="Hello")
    await text_of(session, "shell", command="cd src")
    assert await text_of(session, "shell", command="sh greet.sh; cd ..") == "Hello you\n"
    assert await text_of(session, "shell", command="(exit 3)", fails=True) == "[exit status 3]"
    assert "bad arguments" in await text_of(session, "shell", fails=True)
    assert "no tool is named" in await text_of(session, "", fails=True)


async def fits_any_output(session, work):
    text = await text_of(session, "shell", command="head -c 5000000 /dev/urandom")
    assert "bytes cut" in text
    assert len(text.encode()) <= 2000
    (work / "picture").write_bytes(GIF)
    image = (await session.call_tool("read_file", {"path": "picture"})).content[1]
    assert (image.mime_type, base64.b64decode(image.data, validate=True)) == ("image/gif", GIF)


async def ends_a_cancelled_command(session, work):
    command = "sh -c 'echo $$ >new; mv new pid; exec sleep 600'"
    call = asyncio.create_task(text_of(session, "shell", command=command))
    await until((work / "pid").exists)
    call.cancel()
    assert await text_of(session, "shell", command="echo $n") == "3\n"
    assert not is_alive((work / "pid").read_text())


async def runs_jobs(session, work):
    command = "mkfifo go; yes | head -c 3000000; echo $WHO; touch ready; cat go; exit 4"
    job = (await text_of(session, "start_job", command=command)).split()[-1]
    try:
        await until((work / "ready").exists)
        assert f"{job} [running] {command!r}" in await text_of(session, "list_jobs")
        text = await text_of(session, "read_job", id=job)
        assert text.startswith("[the job is still running; its first 1,951,428 bytes")
        await text_of(session, "shell", command="echo last >go")
        text = await text_of(session, "read_job", id=job, wait=60, fails=True)
        assert text.endswith("y\nyou\nlast\n[exit status 4]")
    finally:
        await text_of(session, "remove_job", id=job)
    assert job in await text_of(session, "read_job", id=job, fails=True)


async def test_a_lost_link_is_a_protocol_error_and_the_next_call_reconnects(server, proxy):
    started = server.home() / "mcp-started"
    async with client(server.target(port=proxy.port) + "&launcher=sh") as session:
        assert "Python" in await text_of(session, "start_job", command="true", fails=True)
        call = asyncio.create_task(text_of(session, "shell", command=f"touch {started}; sleep 600"))
        await until(started.exists)
        proxy.cut()
        with pytest.raises(mcp.MCPError, match="not of the tool call"):
            await call
        assert "this ran in a new one" in await text_of(session, "shell", command="true")


async def test_a_slow_connect_lets_the_client_start_and_its_failure_is_reported(capfd):
    accepted = asyncio.Queue()
    silent = await asyncio.start_server(lambda _, writer: accepted.put_nowait(writer), "127.0.0.1")
    port = silent.sockets[0].getsockname()[1]
    async with silent, client(f"ssh://me:hunter2@127.0.0.1:{port}?config=/dev/null") as session:
        assert len((await session.list_tools()).tools) == len(TOOLS)
        silent.close()
        (await accepted.get()).close()
        for request in (lambda: session.call_tool("list_jobs"), session.session.list_tools):
            with pytest.raises(mcp.MCPError, match=r"could not be opened.*127\.0\.0\.1") as caught:
                await request()
    printed = capfd.readouterr().err
    assert "127.0.0.1" in printed
    assert "hunter2" not in printed + str(caught.value)
