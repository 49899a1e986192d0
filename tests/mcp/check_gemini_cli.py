"""The real Gemini CLI as the client, with the settings from the docs and a scripted model."""

import asyncio
import json
import os
import subprocess

from tests.mcp.support import documented_settings
from tests.support.gemini import OFFLINE, Endpoint, calls, says
from tests.support.processes import until
from tests.support.programs import need


async def test_it_edits_a_file_and_runs_it_and_is_told_of_a_lost_link(server, proxy, tmp_path):
    (work := server.home() / "gemini").mkdir()
    work.chmod(0o777)
    settings = OFFLINE | documented_settings(server.target(port=proxy.port, path=work))
    (tmp_path / ".gemini").mkdir()
    (tmp_path / ".gemini/settings.json").write_text(json.dumps(settings))
    script = [
        calls(mcp_sandbox_write_file={"path": "sum.sh", "content": "echo sum=$((40 - 2))\n"}),
        calls(mcp_sandbox_edit_file={"path": "sum.sh", "old": "-", "new": "+"}),
        calls(mcp_sandbox_shell={"command": "sh sum.sh"}),
        calls(mcp_sandbox_shell={"command": "touch started; sleep 600"}),
        says("All done"),
    ]
    command = [
        need("node"),
        os.environ["GEMINI_CLI"],
        "--yolo",
        "-m",
        "gemini-2.5-flash",
        "-p",
        "Go",
    ]
    with Endpoint(*script) as endpoint:
        env = endpoint.env | dict.fromkeys(["HOME", "GEMINI_CLI_HOME"], str(tmp_path))
        env |= {"PATH": os.environ["PATH"], "GEMINI_CLI_TRUST_WORKSPACE": "true"}
        env |= {"GEMINI_CLI_NO_RELAUNCH": "true"}  # one process, which starts sooner
        cli = await asyncio.create_subprocess_exec(
            *command, cwd=tmp_path, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        )
        await until(lambda: (work / "started").exists() or cli.returncode is not None, 200)
        proxy.cut()
        answer, _ = await cli.communicate()
    *_, ran, lost = (request.results for request in endpoint.requests)
    print(ran, lost)
    assert (cli.returncode, answer.strip()) == (0, b"All done")
    assert (work / "sum.sh").read_text() == "echo sum=$((40 + 2))\n"
    assert "sum=42" in ran[0]["output"]
    assert "a fault of the sandbox, not of the tool call" in lost[0]["error"]
