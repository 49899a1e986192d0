"""Checks the sign-in method and the MCP servers for a session against what the agent offers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from acp import schema
from pydantic import BaseModel, ValidationError

from sandline import InvalidRequest
from sandline.plugin import Secrets

McpServer = schema.McpServerStdio | schema.HttpMcpServer | schema.SseMcpServer
_KINDS: dict[str, type[McpServer]] = {
    "stdio": schema.McpServerStdio,
    "http": schema.HttpMcpServer,
    "sse": schema.SseMcpServer,
}


def parse_servers(servers: Sequence[Mapping[str, Any] | McpServer]) -> list[McpServer]:
    if not isinstance(servers, list | tuple):
        raise InvalidRequest('MCP servers are a list, such as [{"name": "a", "command": "b"}]')
    return [_server(server, f"MCP server {number}") for number, server in enumerate(servers, 1)]


def _server(given: object, place: str) -> McpServer:
    fields = given.model_dump(by_alias=True) if isinstance(given, BaseModel) else given
    if not isinstance(fields, Mapping) or (kind := str(fields.get("type", "stdio"))) not in _KINDS:
        raise InvalidRequest(f"{place} must be an object whose type is stdio, http or sse")
    lists = ["args", "env"] if kind == "stdio" else ["headers"]
    # The SDK would replace anything else with an empty list, and drop the items it cannot read.
    fields = {name: [] for name in lists} | dict(fields)
    try:
        server = _KINDS[kind].model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise InvalidRequest(f"{place}: {where}: {problem['msg']}") from None
    for name in lists:
        if not isinstance(fields[name], list | tuple) or len(getattr(server, name)) < len(
            fields[name]
        ):
            items = "strings" if name == "args" else 'objects with a "name" and a "value"'
            raise InvalidRequest(f"{place}: {name} must be a list of {items}")
    return server


def server_secrets(servers: Sequence[McpServer]) -> Iterator[str]:
    for server in servers:
        for pair in server.env if isinstance(server, schema.McpServerStdio) else server.headers:
            if Secrets.is_secret_name(pair.name) or pair.name.lower() in (
                "authorization",
                "cookie",
            ):
                yield from (pair.value, pair.value.rpartition(" ")[2])  # also without "Bearer"


def check_servers(servers: Sequence[McpServer], hello: schema.InitializeResponse) -> None:
    supported = hello.agent_capabilities and hello.agent_capabilities.mcp_capabilities
    for server in servers:
        if not isinstance(server, schema.McpServerStdio) and not getattr(
            supported, server.type, False
        ):
            raise InvalidRequest(
                f"the agent does not support {server.type} MCP servers, such as "
                f"{server.name!r:.100}; give a server that it starts by a command"
            )


def check_auth(auth: str, hello: schema.InitializeResponse) -> None:
    methods = {method.id: method for method in hello.auth_methods or []}
    if auth not in methods:
        raise InvalidRequest(f"the agent has no sign-in method {auth!r:.100}; {auth_advice(hello)}")
    if _needs_a_terminal(methods[auth]):
        raise InvalidRequest(
            f"the sign-in method {auth!r:.100} needs a person at a terminal; {auth_advice(hello)}"
        )


def auth_advice(hello: schema.InitializeResponse) -> str:
    usable = [repr(m.id) for m in hello.auth_methods or [] if not _needs_a_terminal(m)]
    if not usable:
        return "sign in with the agent's own command first"
    return f"set auth (--auth) to one of {', '.join(usable):.500}"


def _needs_a_terminal(method: BaseModel) -> bool:
    # The SDK reads a method that has no type as a terminal one.
    return "type" in method.model_fields_set and getattr(method, "type", None) == "terminal"
