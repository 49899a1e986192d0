"""Holds a trial's sandbox open, and prevents grading once the sandbox has failed."""

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager

from harbor.environments.base import SandboxBuildFailedError
from harbor.environments.ssh import SSHAccessError

import sandline
from sandline import Sandbox, SandlineError
from sandline.plugin import Outcome, cancel
from sandline_harbor._plan import Plan

_CALLERS_OWN = (sandline.FileError, sandline.InvalidRequest)
_UNFIT = (sandline.InvalidRequest, sandline.PluginError, sandline.Unsupported)


class Connection:
    """The connection to a trial's sandbox.

    Harbor still grades a trial after most errors, and only logs some others. A trial whose sandbox
    failed could therefore get a wrong score. To prevent that, we remember the sandbox's first
    failure and raise it from every later call, including the verifier's calls.
    """

    def __init__(self, plan: Plan, via: str | None) -> None:
        self.plan = plan
        self.via: Sandbox | str | None = via
        self._box = Outcome[Sandbox]()
        self._failure: Exception | None = None
        self._is_watching = True
        self._holding = asyncio.create_task(self._hold())

    async def sandbox(self) -> Sandbox:
        box = await self._box.get()
        self.check()
        return box

    def check(self) -> None:
        if self._failure:
            raise self._failure

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except _CALLERS_OWN:
            raise
        except SandlineError as error:
            raise self.fail(error) from error

    def fail(self, error: SandlineError) -> Exception:
        """Record a failure of the sandbox, unless one is recorded already. Return the first one.

        Harbor decides from an error's class name whether the trial is void, so we convert the error
        to one of Harbor's own classes.
        """
        if not self._failure:
            if isinstance(error, _UNFIT):
                self._failure = SandboxBuildFailedError(f"the target cannot be used: {error}")
            else:
                self._failure = SSHAccessError(f"the sandbox failed: {error}")
            self._failure.__cause__ = error
        return self._failure

    async def close(self) -> None:
        await cancel(self._holding)

    def stop_watching(self) -> None:
        """Call this before stopping the sandbox's container on purpose."""
        self._is_watching = False

    async def _hold(self) -> None:
        """Open the sandbox, and keep it open until cancelled.

        This runs in its own asyncio task, because Harbor starts an environment in one task and
        stops it in another.
        """
        try:
            async with AsyncExitStack() as stack:
                self._box.set(box := await self._open(stack))
                await self._watch(box)
        except Exception as error:
            self._box.fail(self.fail(error) if isinstance(error, SandlineError) else error)
        finally:
            self._box.fail(RuntimeError("the environment was stopped while it was starting"))

    async def _open(self, stack: AsyncExitStack) -> Sandbox:
        plan = self.plan
        # Connect to `via` separately. Harbor may retry if that fails, so its failure must not be
        # reported as a failed build.
        if plan.is_made and isinstance(self.via, str):
            host = sandline.connect(self.via, keep_background=True, prefer_resume=plan.resume)
            self.via = await stack.enter_async_context(host)
        try:
            return await stack.enter_async_context(
                sandline.connect(
                    plan.target, via=self.via, options=plan.options, prefer_resume=plan.resume
                )
            )
        except sandline.ConnectFailed as error:
            if plan.is_made and not isinstance(error.__cause__, sandline.ConnectionLost):
                raise SandboxBuildFailedError(f"cannot create the sandbox: {error}") from error
            raise

    async def _watch(self, box: Sandbox) -> None:
        """Detect a connection that breaks between calls, which can kill the agent's servers."""
        try:
            while "link" in box.capabilities:
                async with box.spawn("read -r _", cwd="/") as idle:
                    await idle.wait()  # returns only if a process in the sandbox has killed it
        except SandlineError as error:
            if self._is_watching:
                self.fail(error)
        await asyncio.Future()
