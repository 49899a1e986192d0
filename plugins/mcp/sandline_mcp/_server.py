"""Translates between MCP and the agent's tools."""

import asyncio
import base64
from contextlib import suppress
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

import sandline
from sandline.cli import OpenSandbox
from sandline.plugin import uninterrupted
from sandline_agent import tool_specs
from sandline_mcp._sandbox import ServedSandbox
from sandline_mcp._stdin import Stdin

_INSTRUCTIONS = (
    "These tools act in a sandbox. Its files and processes may differ from those that your other "
    "tools see."
)
# Listing waits this long for the sandbox, so that the client shows a quick failure at start-up.
_LISTING_SECONDS = 3
_READS = types.ToolAnnotations(read_only_hint=True, open_world_hint=False)
_CHANGES = types.ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=False)
_RUNS = types.ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=True)
_ANNOTATIONS = {
    **dict.fromkeys(["read_file", "read_job", "list_jobs"], _READS),
    **dict.fromkeys(["write_file", "edit_file", "remove_job"], _CHANGES),
}


async def serve(open_sandbox: OpenSandbox, images: bool, settings: dict[str, Any]) -> int:
    """Serve until stdin ends or this is cancelled, and return the exit status."""
    choice = {"session": True, "jobs": True, "images": images}
    tools = [_tool(spec) for spec in tool_specs(**choice)]
    try:
        # Before connecting: from here on, the SDK sends stray output to stderr.
        async with stdio_server(Stdin()) as (incoming, outgoing):
            sandbox = ServedSandbox(open_sandbox, choice | settings)
            try:
                server = _server(sandbox, tools)
                await server.run(incoming, outgoing, server.create_initialization_options())
            finally:
                await uninterrupted(sandbox.close())
    except* ConnectionError:
        pass  # the client went away in the middle of a message
    return 125 if sandbox.has_failed else 0


def _server(sandbox: ServedSandbox, tools: list[types.Tool]) -> Server[Any]:
    async def list_tools(_context: object, _request: object) -> types.ListToolsResult:
        with suppress(TimeoutError):
            await asyncio.wait_for(sandbox.opened(), _LISTING_SECONDS)
        return types.ListToolsResult(tools=tools)

    async def call_tool(
        _context: object, asked: types.CallToolRequestParams
    ) -> types.CallToolResult:
        call = sandline.ToolCall(id="mcp", name=asked.name, arguments=asked.arguments or {})
        return _result(await sandbox.call(call))

    return Server(
        "sandline",
        version=sandline.__version__,
        instructions=_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _tool(spec: sandline.ToolSpec) -> types.Tool:
    return types.Tool(
        name=spec.name,
        description=spec.description,
        input_schema=spec.parameters,
        annotations=_ANNOTATIONS.get(spec.name, _RUNS),
    )


def _result(result: sandline.ToolResult) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(type="text", text=result.text)]
    for image in result.images:
        data = base64.b64encode(image.data).decode()
        content.append(types.ImageContent(type="image", data=data, mime_type=image.media_type))
    return types.CallToolResult(content=content, is_error=result.is_error)
