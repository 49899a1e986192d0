"""A trial's sandbox, and the failure after which it must not be graded."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from harbor.environments.base import SandboxBuildFailedError
from harbor.environments.ssh import SSHAccessError

import sandline
from sandline import Sandbox, SandlineError
from sandline.plugin import Outcome, cancel
from sandline_harbor._options import SandlineOptions

_CALLERS_OWN = (sandline.FileError, sandline.InvalidRequest)
_UNFIT = (sandline.InvalidRequest, sandline.PluginError, sandline.Unsupported)


class Connection:
    """Harbor grades after most errors, and logs and ignores others. So the first failure of the
    sandbox itself is kept, and every later call raises it, the verifier's included."""

    def __init__(self, options: SandlineOptions) -> None:
        self._box = Outcome[Sandbox]()
        self._failure: Exception | None = None
        self._holding = asyncio.create_task(self._hold(options))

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

    async def _hold(self, options: SandlineOptions) -> None:
        """A task of its own, since Harbor starts and stops an environment from different ones."""
        try:
            async with sandline.connect(
                options.target, via=options.via, options=options.target_options
            ) as box:
                self._box.set(box)
                await self._watch(box)
        except Exception as error:
            self._box.fail(self.fail(error) if isinstance(error, SandlineError) else error)
        finally:
            self._box.fail(RuntimeError("the environment was stopped while it was starting"))

    async def _watch(self, box: Sandbox) -> None:
        """Notice a link that breaks between calls, which can cost the agent its servers."""
        try:
            while "link" in box.capabilities:
                async with box.spawn("read -r _", cwd="/") as idle:
                    await idle.wait()  # returns only if something inside has killed it
        except SandlineError as error:
            self.fail(error)
        await asyncio.Future()
