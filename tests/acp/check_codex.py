"""The real Codex adapter against an endpoint that fails. `nox -s codex` installs and names it."""

import json
import os
import sys
from pathlib import Path
from urllib.parse import quote

import pytest

import sandline
from sandline_acp import AgentFailed, run_prompt
from tests.support.programs import need, python_directories

# Prints its port and interfaces, then the path of each request, and refuses them all.
_ENDPOINT = """
import http.server, socket

class Refuse(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        print(self.path, flush=True)
        body = b'{"error": {"message": "Scripted refusal", "type": "invalid_request_error"}}'
        self.send_response(400)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Refuse)
print(server.server_port, *(name for _, name in socket.if_nameindex()), flush=True)
server.serve_forever()
"""
_CONFIG = """
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false

[model_providers.scripted]
name = "Scripted"
base_url = "http://127.0.0.1:{port}/v1"
wire_api = "responses"
requires_openai_auth = true
"""
_KEY = "scripted-key-5f3a9c71"


async def test_a_turn_whose_model_fails_is_an_error(tmp_path, caplog):
    node, modules = Path(need("node")).resolve(), os.environ["CODEX_MODULES"]
    places = {*python_directories(), str(node), modules}
    # The sandbox has its own network, which holds nothing but the endpoint.
    target = f"namespace:{tmp_path}?" + "&".join(f"mount={quote(place)}" for place in places)
    async with (
        sandline.connect(target) as box,
        box.spawn([sys.executable, "-c", _ENDPOINT]) as endpoint,
    ):
        port, *interfaces = (await endpoint.stdout.readline()).decode().split()
        assert interfaces == ["lo"]
        await box.write_file("codex/config.toml", _CONFIG.format(port=port))
        home = (await box.run("pwd -P")).stdout.decode().strip() + "/codex"
        settings = {
            "sandbox": box,
            "command": [str(node), f"{modules}/@agentclientprotocol/codex-acp/dist/index.js"],
            "env": {"CODEX_HOME": home, "CODEX_API_KEY": _KEY, "NO_BROWSER": "1"},
            "timeout": 100,
        }
        with pytest.raises(AgentFailed, match=r"--auth.*'api-key'"):
            await run_prompt("Hi", **settings)
        result = await run_prompt("Hi", auth="api-key", **settings)
        assert (result.status, result.finish_reason, result.answer) == ("error", "end_turn", None)
        assert "Scripted refusal" in result.error
        assert await endpoint.stdout.readline() == b"/v1/responses\n"
    assert _KEY in json.loads((tmp_path / "codex/auth.json").read_text()).values()
    assert "Traceback" not in caplog.text
