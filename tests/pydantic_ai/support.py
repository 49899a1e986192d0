"""A real agent, whose model follows a script."""

from pydantic_ai import Agent, ModelRetry, RunContext
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.workspaces import WorkspaceError, WorkspaceUnavailableError


def scripted(*calls, seen=None):
    """Makes each (tool, arguments) call in turn, then answers with the last tool's result."""
    remaining = list(calls)

    async def reply(messages, info):
        last = str(messages[-1].parts[-1].content)
        if seen is not None:
            seen.append(last)
        return ModelResponse([ToolCallPart(*remaining.pop(0)) if remaining else TextPart(last)])

    return FunctionModel(reply)


def shell_call(command):
    return "shell", {"command": command}


async def _shown_to_the_model(call):
    """Every error that a tool could fairly blame on the model."""
    try:
        return await call
    except WorkspaceUnavailableError:
        raise
    except (WorkspaceError, OSError, ValueError) as error:
        raise ModelRetry(str(error)) from error


async def shell(ctx: RunContext, command: str) -> str:
    return (await _shown_to_the_model(ctx.workspace.run(command, shell=True))).stdout


async def edit(ctx: RunContext, path: str, old: str, new: str) -> str:
    text = await _shown_to_the_model(ctx.workspace.read_text(path))
    await _shown_to_the_model(ctx.workspace.write_text(path, text.replace(old, new)))
    return "edited"


def agent(sandboxes, *calls, seen=None):
    return Agent(scripted(*calls, seen=seen), tools=[shell, edit], capabilities=[sandboxes])
