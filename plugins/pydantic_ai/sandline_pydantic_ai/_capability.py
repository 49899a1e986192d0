"""The capability that gives runs their sandboxes, and owns them."""

import asyncio
import uuid
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, Self

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import UserError
from pydantic_ai.workspaces import WorkspaceBackend, WorkspaceRef, WorkspaceUnavailableError

import sandline
from sandline.plugin import cancel_once, uninterrupted
from sandline_pydantic_ai._backend import Backend
from sandline_pydantic_ai._commands import Commands
from sandline_pydantic_ai._environment import Environment


class SandlineWorkspace(AbstractCapability[Any]):
    """Gives each conversation a sandbox at `target`, which opens when a tool first uses it.

    Use it with `async with`. Leaving the block closes every sandbox that it opened. `via` is as
    for `sandline.connect`. An open sandbox as `target` is shared, and is left open.
    """

    def __init__(
        self, target: str | sandline.Sandbox, *, via: str | sandline.Sandbox | None = None
    ) -> None:
        if not isinstance(target, str | sandline.Sandbox):
            raise TypeError("pass a target, or the box of `async with sandline.connect(...)`")
        if via is not None and not isinstance(target, str):
            raise TypeError("via= needs a target, not a sandbox that is already open")
        self._target = target
        self._via = via
        self._environments: dict[WorkspaceRef, Environment] = {}
        self._is_open = False

    async def __aenter__(self) -> Self:
        if self._is_open:
            raise UserError("this SandlineWorkspace is already open")
        self._is_open = True
        return self

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        self._is_open = False
        await cancel_once(uninterrupted(self._close_all()))

    def backend(self, ref: WorkspaceRef | None = None) -> WorkspaceBackend:
        """A backend for a run's `workspace=`: a new sandbox, or the one that `ref` names."""
        self._check_open()
        return Backend(Commands(ref, self._create, self._find))

    async def destroy(self, ref: WorkspaceRef | None) -> None:
        """Close one sandbox now. Does nothing if `ref` is None or its sandbox is already closed."""
        if ref in self._environments:
            await cancel_once(uninterrupted(self._close(ref)))

    def get_workspace(
        self, ctx: RunContext[Any], *, ref: WorkspaceRef | None
    ) -> WorkspaceBackend | None:
        self._check_open()
        return self.backend(ref) if ref is None or ref in self._environments else None

    @classmethod
    def get_serialization_name(cls) -> None:
        """An agent's spec cannot name this capability, since nothing would close it."""

    def _check_open(self) -> None:
        if not self._is_open:
            raise UserError("run the agent inside `async with SandlineWorkspace(...)`")

    def _create(self) -> WorkspaceRef:
        if not self._is_open:
            raise WorkspaceUnavailableError("the block of this SandlineWorkspace has ended")
        # Random, because refs are stored with messages and a target can hold a password.
        ref = WorkspaceRef(provider="sandline", id=uuid.uuid4().hex)
        self._environments[ref] = Environment(self._connect)
        return ref

    def _find(self, ref: WorkspaceRef) -> Environment:
        if ref not in self._environments:
            raise WorkspaceUnavailableError(f"the sandbox {ref.id} is closed, or is another's")
        return self._environments[ref]

    def _connect(self) -> AbstractAsyncContextManager[sandline.Sandbox]:
        if isinstance(self._target, str):
            return sandline.connect(self._target, via=self._via)
        return nullcontext(self._target)

    async def _close_all(self) -> None:
        await asyncio.gather(*map(self._close, list(self._environments)))

    async def _close(self, ref: WorkspaceRef) -> None:
        # It stays listed while it closes, so that leaving the block waits for it too.
        if environment := self._environments.get(ref):
            await environment.close()
            self._environments.pop(ref, None)
