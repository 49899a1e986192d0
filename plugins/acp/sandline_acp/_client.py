"""Answers the agent's requests. File and terminal requests always run inside the sandbox."""

import inspect
import io
import itertools
import posixpath
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from acp import RequestError, schema

from sandline import Sandbox, SandlineError
from sandline_acp._terminals import Terminal

Permission = bool | Callable[[schema.ToolCallUpdate], bool | Awaitable[bool]]
_RELEASED_KEPT = 16


@contextmanager
def _as_request_error() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise RequestError.resource_not_found(error.filename) from error
    except UnicodeDecodeError as error:
        raise RequestError(-32602, "the file is not UTF-8 text") from error
    except (SandlineError, ValueError) as error:
        raise RequestError(-32603, str(error)) from error


class Client:
    def __init__(
        self, box: Sandbox, cwd: str, env: Mapping[str, str], permission: Permission
    ) -> None:
        self.listeners: list[Callable[[str, Any], object]] = []
        """Called with the session id and each update, or each tool call that needs permission."""
        self.error: Exception | None = None
        """The first exception that a listener raised. The SDK would only log it."""
        self.cancelled = False
        self._box = box
        self._cwd = cwd
        self._env = env
        self._permission = permission
        self._terminals: dict[str, Terminal] = {}
        self._released: dict[str, Terminal] = {}
        self._numbers = itertools.count(1)

    async def aclose(self) -> None:
        while self._terminals:
            await self._terminals.popitem()[1].release()

    def transcript(self, terminal_id: str) -> tuple[str, int | None]:
        terminal = self._terminals.get(terminal_id) or self._released.get(terminal_id)
        return terminal.transcript() if terminal else ("", None)

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        try:
            for listener in self.listeners:
                listener(session_id, update)
        except Exception as error:
            self.error = self.error or error

    async def request_permission(
        self,
        session_id: str,
        tool_call: schema.ToolCallUpdate,
        options: list[schema.PermissionOption],
        **_: Any,
    ) -> schema.RequestPermissionResponse:
        await self.session_update(session_id, tool_call)
        answer = self._permission(tool_call) if callable(self._permission) else self._permission
        allowed = await answer if inspect.isawaitable(answer) else answer
        # A callback must be asked about every call, so never answer "allow always" for one.
        kinds = ["allow_once", *["allow_always"] * (self._permission is True)]
        for kind in kinds if allowed is True else ["reject_once", "reject_always"]:
            for option in options:
                if option.kind == kind and not self.cancelled:
                    chosen = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
                    return schema.RequestPermissionResponse(outcome=chosen)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))

    async def read_text_file(
        self,
        session_id: str,
        path: str,
        line: int | None = None,
        limit: int | None = None,
        **_: Any,
    ) -> schema.ReadTextFileResponse:
        with _as_request_error():
            lines = io.BytesIO(await self._box.read_file(posixpath.join(self._cwd, path)))
            first = max((line or 1) - 1, 0)
            chosen = itertools.islice(lines, first, None if limit is None else first + limit)
            return schema.ReadTextFileResponse(content=b"".join(chosen).decode())

    async def write_text_file(
        self, session_id: str, path: str, content: str, **_: Any
    ) -> schema.WriteTextFileResponse:
        with _as_request_error():
            await self._box.write_file(posixpath.join(self._cwd, path), content)
        return schema.WriteTextFileResponse()

    async def create_terminal(
        self,
        session_id: str,
        command: str,
        args: list[str] | None = None,
        env: list[schema.EnvVariable] | None = None,
        cwd: str | None = None,
        output_byte_limit: int | None = None,
        **_: Any,
    ) -> schema.CreateTerminalResponse:
        spawn = self._box.spawn(
            [command, *args] if args else command,  # agents send whole scripts with no arguments
            env={**self._env, **{variable.name: variable.value for variable in env or []}},
            cwd=posixpath.join(self._cwd, cwd or "."),
        )
        name = f"terminal-{next(self._numbers)}"
        terminal = self._terminals[name] = Terminal(spawn, output_byte_limit)
        with _as_request_error():
            await terminal.process.get()
        return schema.CreateTerminalResponse(terminal_id=name)

    async def terminal_output(
        self, session_id: str, terminal_id: str, **_: Any
    ) -> schema.TerminalOutputResponse:
        with _as_request_error():
            return self._terminal(terminal_id).output()

    async def wait_for_terminal_exit(
        self, session_id: str, terminal_id: str, **_: Any
    ) -> schema.WaitForTerminalExitResponse:
        with _as_request_error():
            code = await self._terminal(terminal_id).status.get()
        return schema.WaitForTerminalExitResponse(exit_code=code)

    async def kill_terminal(self, session_id: str, terminal_id: str, **_: Any) -> None:
        with _as_request_error():
            await (await self._terminal(terminal_id).process.get()).terminate()

    async def release_terminal(self, session_id: str, terminal_id: str, **_: Any) -> None:
        with _as_request_error():
            await self._terminal(terminal_id).release()
        # An agent may release a terminal before it reports the end of the call that shows it.
        if terminal := self._terminals.pop(terminal_id, None):
            self._released[terminal_id] = terminal
        if len(self._released) > _RELEASED_KEPT:
            del self._released[next(iter(self._released))]

    def _terminal(self, name: str) -> Terminal:
        if name not in self._terminals:
            raise ValueError(f"there is no terminal {name!r}")
        return self._terminals[name]
