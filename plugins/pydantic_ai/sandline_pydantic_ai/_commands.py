"""A backend that only runs commands."""

import math
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, TypeVar

from pydantic_ai.workspaces import (
    CommandResult,
    WorkspaceCommand,
    WorkspaceRef,
    WorkspaceUnavailableError,
)

from sandline import FileError, Sandbox
from sandline.plugin import cancel_once
from sandline_pydantic_ai._environment import Environment
from sandline_pydantic_ai._errors import MAX_BYTES, text, translated

_T = TypeVar("_T")


class Commands:
    def __init__(
        self,
        ref: WorkspaceRef | None,
        create: Callable[[], WorkspaceRef],
        find: Callable[[WorkspaceRef], Environment],
    ) -> None:
        self.ref = ref
        self._create = create
        self._find = find

    async def working_dir(self) -> str:
        _, directory = await self._open()
        return directory

    async def run(
        self,
        command: WorkspaceCommand,
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        if isinstance(command, str) != shell:
            raise TypeError("pass a string with shell=True, or a list of arguments without it")
        if timeout == math.inf:  # Sandline refuses the other timeouts that pydantic-ai forbids
            raise ValueError("for no timeout, pass None")
        try:
            result = await self.call(
                lambda box: box.run(command, env=env, timeout=timeout, max_output=MAX_BYTES)
            )
        except FileError as error:  # no other command could start either
            raise WorkspaceUnavailableError(
                f"the working directory is unusable: {error}"
            ) from error
        return CommandResult(
            exit_code=result.returncode, stdout=text(result.stdout), stderr=text(result.stderr)
        )

    async def call(self, operation: Callable[[Sandbox], Coroutine[Any, Any, _T]]) -> _T:
        """Make one of Sandline's calls, with pydantic-ai's errors and cancellation."""
        box, _ = await self._open()
        with translated():
            return await cancel_once(operation(box))

    async def _open(self) -> tuple[Sandbox, str]:
        self.ref = self.ref or self._create()
        return await self._find(self.ref).open()
