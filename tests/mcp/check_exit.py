"""However the server ends, its sandbox is closed."""

import asyncio
import json
import os
import signal
import subprocess

import pytest

from tests.mcp.support import SANDLINE
from tests.support.containers import IMAGE
from tests.support.processes import until

HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}
# It holds a pipe open, so the pipe's end shows from outside that it is gone.
STUBBORN = """sh -c 'trap "" TERM; exec >alive; echo up; exec sleep 600'"""
MESSAGES = [
    {"id": 1, "method": "initialize", "params": HELLO},
    {"method": "notifications/initialized"},
    {
        "id": 2,
        "method": "tools/call",
        "params": {"name": "shell", "arguments": {"command": STUBBORN}},
    },
]


async def end_during_a_command(target, work, number):
    work.mkdir()
    os.mkfifo(work / "alive")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    watcher = await asyncio.create_subprocess_exec("cat", work / "alive", **pipes)
    server = await asyncio.create_subprocess_exec(
        SANDLINE, "mcp", "--on", target, f"--cwd={work}", start_new_session=True, **pipes
    )
    async with asyncio.timeout(60):
        for message in MESSAGES:
            server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        assert await watcher.stdout.readline() == b"up\n"
        if number:
            os.killpg(server.pid, number)  # the whole group, as the official client does
        else:
            server.stdin.close()
        assert await watcher.wait() == 0
        assert all(
            json.loads(line)["jsonrpc"] for line in (await server.stdout.read()).splitlines()
        )
        return await server.wait()


@pytest.mark.parametrize("place", ["local", "container"])
async def test_end_of_input_term_and_kill_each_close_the_sandbox(place, tmp_path, request):
    engine = request.getfixturevalue("docker") if place == "container" else None
    target = engine.new(f"image={IMAGE}&mount={tmp_path}:{tmp_path}:rw") if engine else "local"
    endings = [0, signal.SIGTERM, signal.SIGKILL]
    runs = [end_during_a_command(target, tmp_path / str(each), each) for each in endings]
    assert await asyncio.gather(*runs) == [0, 143, -9]
    await until(lambda: not (engine and engine.leftovers()))


def test_the_sandbox_must_be_named():
    result = subprocess.run([SANDLINE, "mcp"], input="", capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (125, "")
    assert "--on" in result.stderr
