"""The real Gemini CLI against the scripted endpoint. `nox -s gemini_cli` installs and names it."""

import json
import os

import pytest

from sandline_acp import run_prompt
from tests.support.gemini import OFFLINE, Endpoint, calls, says
from tests.support.programs import need


@pytest.mark.parametrize("target", ["local", "ssh", "daytona-v2"], indirect=True)
async def test_a_turn_with_tool_calls_and_a_1_mb_prompt(target, tmp_path):
    (tmp_path / ".gemini").mkdir()
    (tmp_path / ".gemini/settings.json").write_text(json.dumps(OFFLINE))
    prompt = "".join(f"{os.urandom(20).hex()} é😀\r\n\x1b" for _ in range(20_000)) + "."
    script = [
        calls(run_shell_command={"command": "echo ran | tee marker", "description": "Mark"}),
        calls(write_file={"file_path": str(tmp_path / "new.txt"), "content": "made\n"}),
        says("All done"),
    ]
    command = [need("node"), os.environ["GEMINI_CLI"], "--acp", "-m", "gemini-2.5-flash"]
    with Endpoint(*script) as endpoint:
        env = endpoint.env | dict.fromkeys(["HOME", "GEMINI_CLI_HOME"], str(tmp_path))
        env |= {"GEMINI_TELEMETRY_ENABLED": "false", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
        result = await run_prompt(
            prompt, sandbox=target, command=command, env=env, permission=True, timeout=200
        )
    assert (result.status, result.answer, result.tool_calls) == ("completed", "All done", 2)
    assert (tmp_path / "marker").read_text() == "ran\n"
    assert (tmp_path / "new.txt").read_text() == "made\n", endpoint.requests[-1].results
    sent = [part.get("text") for c in endpoint.requests[0].body["contents"] for part in c["parts"]]
    exact = prompt in sent
    assert len(prompt.encode()) > 1_000_000
    assert exact
