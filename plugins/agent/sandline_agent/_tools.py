"""Turns typed Python functions into tools, and runs the model's calls to them."""

import asyncio
import inspect
import re
import typing
from collections.abc import Callable, Sequence
from typing import Any

import pydantic
import pydantic_core

from sandline import Image, InvalidRequest, ToolCall, ToolResult, ToolSpec
from sandline_agent._builtin import SandboxTools, ToolFailed
from sandline_agent._jobs import JobTools
from sandline_agent._session import SessionShell
from sandline_agent._trace import SANDBOX_LOST

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_SHOWS_IMAGES = "A PNG, JPEG, GIF or WebP file is shown to you as an image."


class _Tool:
    def __init__(self, function: Callable[..., object]) -> None:
        name = getattr(function, "__name__", "")
        if not callable(function) or not _NAME.fullmatch(name):
            raise InvalidRequest(
                f"a tool must be a function with an ASCII name of up to 64 characters: {function!r}"
            )
        self._function = function
        try:
            self._arguments = _arguments_model(function)
            schema = self._arguments.model_json_schema()
        except (NameError, TypeError, pydantic.PydanticUserError) as error:
            why = str(error).partition("\n")[0]
            raise InvalidRequest(f"cannot build a schema for the tool {name}: {why}") from error
        del schema["title"]
        self.spec = ToolSpec(
            name=name, description=inspect.getdoc(function) or "", parameters=schema
        )

    async def __call__(self, arguments: dict[str, Any]) -> str | Image:
        try:
            valid = self._arguments.model_validate(arguments)
        except pydantic.ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise ValueError(f"bad arguments: {'; '.join(problems)}") from None
        named = {name[2:]: getattr(valid, name) for name in valid.model_fields_set}
        is_async: bool = inspect.iscoroutinefunction(self._function)
        if is_async:
            value = self._function(**named)
        else:
            value = await asyncio.to_thread(self._function, **named)
        if inspect.isawaitable(value):
            value = await value
        if isinstance(value, bytes):
            return value.decode(errors="backslashreplace")
        if isinstance(value, str | Image):
            return value
        return pydantic_core.to_json(value, fallback=str).decode()


def _arguments_model(function: Callable[..., object]) -> type[pydantic.BaseModel]:
    hints = typing.get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"its parameter {name!r} cannot be passed by name")
        if name not in hints:
            raise TypeError(f"its parameter {name!r} needs a type annotation")
        if isinstance(parameter.default, pydantic.fields.FieldInfo):
            raise TypeError(f"write its parameter {name!r} as Annotated[TYPE, Field(...)]")
        # The prefix lets a parameter have a name that pydantic reserves, such as `json`.
        default = ... if parameter.default is parameter.empty else parameter.default
        fields[f"p_{name}"] = (hints[name], default)
    config = pydantic.ConfigDict(extra="forbid", alias_generator=lambda name: name[2:])
    return pydantic.create_model("Arguments", __config__=config, **fields)


class Toolbox:
    """The built-in tools plus the caller's, which replace built-in tools of the same name."""

    def __init__(
        self,
        sandbox: SandboxTools,
        functions: Sequence[Callable[..., object]],
        session: SessionShell | None = None,
        *,
        jobs: bool = False,
    ) -> None:
        builtin: list[Callable[..., object]] = [
            (session or sandbox).shell,
            sandbox.read_file,
            sandbox.write_file,
            sandbox.edit_file,
        ]
        if jobs:
            job = JobTools(sandbox)
            builtin += [job.start_job, job.read_job, job.list_jobs, job.remove_job]
        own = [_Tool(function) for function in functions]
        names = [tool.spec.name for tool in own]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InvalidRequest(f"two tools are named {repeated[0]}; rename one")
        self._tools = {tool.spec.name: tool for tool in map(_Tool, builtin)}
        self._shows_images = sandbox.shows_images
        if self._shows_images:
            reader = self._tools["read_file"]
            description = f"{reader.spec.description} {_SHOWS_IMAGES}"
            reader.spec = reader.spec.model_copy(update={"description": description})
        self._tools |= {tool.spec.name: tool for tool in own}
        self._output = sandbox.output
        self.specs = [tool.spec for tool in self._tools.values()]

    async def dispatch(self, call: ToolCall) -> ToolResult:
        """Run a tool call. A lost sandbox raises; any other failure becomes an error result."""
        try:
            if call.name not in self._tools:
                raise ValueError(f"no tool is named {call.name!r}; use {', '.join(self._tools)}")
            value = await self._tools[call.name](call.arguments)
        except SANDBOX_LOST:
            raise
        except ToolFailed as failure:
            return ToolResult(call_id=call.id, text=self._fit(str(failure)), is_error=True)
        except Exception as error:
            return ToolResult(call_id=call.id, text=self._fit(_explain(error)), is_error=True)
        if isinstance(value, str):
            return ToolResult(call_id=call.id, text=self._fit(value) or "[no output]")
        text = f"[{value.media_type}, {len(value.data):,} bytes]"
        if not self._shows_images:
            return ToolResult(call_id=call.id, text=f"{text}, which this model cannot be shown")
        return ToolResult(call_id=call.id, text=text, images=(value,))

    def _fit(self, text: str) -> str:
        return self._output.fit(text.encode(errors="backslashreplace"))


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
