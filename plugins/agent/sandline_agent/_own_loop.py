"""The built-in tools, for a program that has its own loop or serves them to another."""

from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager
from typing import Any, cast

from sandline import Sandbox, ToolCall, ToolResult, ToolSpec
from sandline.plugin import Secrets
from sandline_agent._builtin import SandboxTools
from sandline_agent._limits import COMMAND_TIMEOUT, MAX_TOOL_OUTPUT, Limits
from sandline_agent._output import Output
from sandline_agent._session import SessionShell
from sandline_agent._tools import Toolbox


def tool_specs(*, session: bool = False, jobs: bool = False, images: bool = True) -> list[ToolSpec]:
    """Describe the tools that `open_tools` runs with the same settings. This needs no sandbox."""
    unused = cast(Sandbox, None)  # no tool is called
    builtin = SandboxTools(unused, Output(0, Secrets()), {}, None, shows_images=images)
    return Toolbox(builtin, (), SessionShell(builtin) if session else None, jobs=jobs).specs


@asynccontextmanager
async def open_tools(
    sandbox: Sandbox,
    *,
    session: bool = False,
    jobs: bool = False,
    images: bool = True,
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
    command_timeout: float | None = COMMAND_TIMEOUT,
    max_tool_output: int = MAX_TOOL_OUTPUT,
) -> AsyncIterator[Callable[[ToolCall], Coroutine[Any, Any, ToolResult]]]:
    """Yield a function that runs a call to a built-in tool in `sandbox`. Calls may overlap.

    The function raises a `SandlineError` only if the sandbox is lost. Any other failure is a result
    for the model. `jobs` adds the tools for jobs, and the other settings are those of `run_agent`.
    """
    limits = Limits.checked(command_timeout=command_timeout, max_tool_output=max_tool_output)
    output = Output(limits.max_tool_output, Secrets())
    builtin = SandboxTools(sandbox, output, env or {}, limits.command_timeout, cwd or "", images)
    await builtin.check_settings()
    async with SessionShell(builtin) as shell:
        yield Toolbox(builtin, (), shell if session else None, jobs=jobs).dispatch
