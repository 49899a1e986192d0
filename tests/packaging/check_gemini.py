"""The Gemini plugin as a user installs it: with the kernel, and no other plugin."""

import json

PROGRAM = """
import sandline
from sandline.plugin import provider_samples
body = {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}
print(sandline.normalize_step("gemini", body).stop_reason, bool(provider_samples("gemini")))
import sandline_gemini._client
"""


def test_gemini_normalises_without_any_transport_plugin(wheels, venv):
    venv.install(wheels["sandline"], wheels["sandline_gemini"])
    result = venv.run("python", "-c", PROGRAM)
    assert (result.returncode, result.stdout) == (0, b"malformed_tool_call True\n"), result.stderr
    listed = json.loads(venv.run("sandline", "plugins", "--json").stdout)["plugins"]
    assert {row["distribution"] for row in listed} == {"sandline", "sandline-gemini"}
