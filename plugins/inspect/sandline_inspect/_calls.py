"""Runs commands and file operations, with the results, limits and errors that Inspect expects."""

import errno
import os
import re
from collections.abc import Coroutine
from typing import Any, Literal, TypeVar, overload

from inspect_ai.tool import ToolError
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUserUnsupportedError,
)

from sandline import CommandResult, CommandTimeout, InvalidRequest, OutputLimitExceeded
from sandline.plugin import cancel_once
from sandline_inspect._tools import SharedTools
from sandline_inspect._workspace import Workspace

_T = TypeVar("_T")

_CANNOT_EXECUTE = 126


class Calls(SandboxEnvironment):
    """The command and file methods of an Inspect sandbox.

    `ConnectionLost` and `ConnectFailed` propagate unchanged, so that the sample fails. If we
    converted them to `SandboxUnavailableError`, Inspect would show the error to the model and go on
    to score the sample.
    """

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        directory = workspace.directory
        self._shared_tools = SharedTools(self, directory) if directory else None
        self._users: dict[str, str | None] = {}

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,  # ignored: only the command itself can cause a timeout here
        concurrency: bool = True,
    ) -> ExecResult[str]:
        box = await self._workspace.sandbox()
        if self._shared_tools:
            env = (env or {}) | self._shared_tools.prepare(cmd)
        try:
            result = await _call(
                box.run(
                    cmd,
                    input=input,
                    cwd=cwd or None,
                    env=env,
                    user=await self._user(user),
                    timeout=timeout,
                    max_output=SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE,
                    overflow="truncate",  # as in Inspect's own sandboxes, the command keeps running
                )
            )
        except CommandTimeout as error:
            output = _output(error.result) or None
            raise SandboxTimeoutError(str(error), output, reason="command") from error
        if result.stdout_dropped or result.stderr_dropped:
            limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
            raise OutputLimitExceededError(limit, _output(result))
        if _was_denied(cmd[0], result):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        return ExecResult(
            success=result.returncode == 0,
            returncode=result.returncode,
            stdout=result.stdout.decode(errors="replace"),
            stderr=result.stderr.decode(errors="replace"),
        )

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        box = await self._workspace.sandbox()
        # Tasks write to mounted files such as /etc/hosts, which a rename cannot replace.
        await _call(box.write_file(file, contents, atomic=False, user=await self._user(user)))

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        box, limit = await self._workspace.sandbox(), SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        try:
            data = await _call(box.read_file(file, limit=limit, user=await self._user(user)))
        except OutputLimitExceeded as error:
            shown = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR
            raise OutputLimitExceededError(shown, None) from error
        return data.decode() if text else data

    async def _user(self, user: str | None) -> str | None:
        """Return the user to switch to, or None if the sandbox already runs as that user."""
        if user is None:
            return None
        if user not in self._users:
            box = await self._workspace.sandbox()
            ids = await _call(box.run(["sh", "-c", 'id -u; id -u -- "$0"', user], cwd="/"))
            own, _, wanted = ids.stdout.decode().strip().partition("\n")
            if user.isdecimal():
                wanted = user
            if wanted != own and "user" not in box.capabilities:
                raise SandboxUserUnsupportedError(
                    f"this sandbox cannot switch to the user {user!r}; connect as root or as that "
                    "user, or set the option sudo=true if the target supports it"
                )
            if not wanted and ":" not in user:  # a container also takes user:group
                raise SandboxUserUnsupportedError(f"the sandbox has no user {user!r}; add it first")
            self._users[user] = None if wanted == own else user
        return self._users[user]


async def _call(call: Coroutine[Any, Any, _T]) -> _T:
    try:
        return await cancel_once(call)
    except InvalidRequest as error:  # nothing ran, and the model can correct a NUL or a bad path
        raise ToolError(str(error)) from error


def _was_denied(program: str, result: CommandResult) -> bool:
    """Whether the program itself could not be executed, rather than one that it tried to run."""
    if result.returncode != _CANNOT_EXECUTE or result.stdout:
        return False
    complaint = rf"(.*/)?(sandline|setsid|sh): (.* )?'?{re.escape(program)}'?: Permission denied\n"
    return bool(re.match(complaint, result.stderr.decode(errors="replace")))


def _output(result: CommandResult) -> str:
    """Join stdout and stderr, with a note wherever output was dropped."""
    text = ""
    streams = (result.stdout, result.stdout_dropped), (result.stderr, result.stderr_dropped)
    for data, dropped in streams:
        middle = (len(data) + 1) // 2
        note = f"\n[{dropped:,} bytes left out]\n".encode() if dropped else b""
        text += (data[:middle] + note + data[middle:]).decode(errors="replace")
    return text
