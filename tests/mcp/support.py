import json
import re
import sys
from pathlib import Path

import mcp

SANDLINE = str(Path(sys.executable).with_name("sandline"))


def client(target, *flags):
    server = mcp.StdioServerParameters(command=SANDLINE, args=["mcp", "--on", target, *flags])
    return mcp.Client(mcp.stdio_client(server, errlog=sys.__stderr__))


async def text_of(session, tool, *, fails=False, **arguments):
    result = await session.call_tool(tool, arguments)
    assert result.is_error == fails, result
    return result.content[0].text


def documented_settings(target):
    """The client's settings that docs/adapters.md shows, for another target."""
    page = (Path(__file__).parents[2] / "docs/adapters.md").read_text()
    example = re.search(r"^## MCP\n.*?^```jsonl\n(.*?)^```", page, re.M | re.S)[1]
    example = example.replace('"sandline"', json.dumps(SANDLINE))
    return json.loads(example.replace("ssh://me@host/srv/work", target))
