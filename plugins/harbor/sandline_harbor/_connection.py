"""A trial's sandbox, and the failure after which it must not be graded."""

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
    """Harbor grades after most errors, and logs and ignores others. So the first failure of the
    sandbox itself is kept, and every later call raises it, the verifier's included."""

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
        """Harbor knows by its class's name that an error voids a trial, so these are its own."""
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
        """A task of its own, since Harbor starts and stops an environment from different ones."""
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
        if plan.is_made and isinstance(self.via, str):  # apart, since Harbor may retry its failure
            host = sandline.connect(self.via, keep_background=True)
            self.via = await stack.enter_async_context(host)
        try:
            return await stack.enter_async_context(
                sandline.connect(plan.target, via=self.via, options=plan.options)
            )
        except sandline.ConnectFailed as error:
            if plan.is_made and not isinstance(error.__cause__, sandline.ConnectionLost):
                raise SandboxBuildFailedError(f"cannot make the sandbox: {error}") from error
            raise

    async def _watch(self, box: Sandbox) -> None:
        """Notice a link that breaks between calls, which can cost the agent its servers."""
        try:
            while "link" in box.capabilities:
                async with box.spawn("read -r _", cwd="/") as idle:
                    await idle.wait()  # returns only if something inside has killed it
        except SandlineError as error:
            if self._is_watching:
                self.fail(error)
        await asyncio.Future()
