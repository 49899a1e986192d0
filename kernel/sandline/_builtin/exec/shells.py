"""Opening shells through a prefix, all in the same place."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from sandline._builtin.exec.handshake import Handshake
from sandline._builtin.launchers.shell import Shell, ShellRequest
from sandline._builtin.local_shell import open_local_shell
from sandline._core.errors import ConnectFailed, FileError, Unsupported
from sandline._core.requests import CHUNK
from sandline._sandbox.sandbox import Sandbox

_NOTHING = ShellRequest(argv=("sh", "-c", ":"), is_framed=True)
_ELSEWHERE = "gives each shell a new machine, PID namespace or file system"


class PrefixShells:
    """Refuses a shell that lands anywhere but where the first one did.

    A prefix such as `docker run` makes a new place each time, which must not pass for the old one.
    """

    def __init__(self, prefix: Sequence[str], via: Sandbox | None) -> None:
        self.unanswered: Handshake | None = None
        """The latest start, if its shell has not answered."""
        self._prefix, self._via = prefix, via
        self._place: str | None = None
        self._is_lasting = self._has_moved = False

    @asynccontextmanager
    async def open(self, request: ShellRequest) -> AsyncIterator[Shell]:
        self._refuse_if_moved()
        is_first = self._place is None
        async with AsyncExitStack() as stack:
            shell, handshake = await self._start(stack, request)
            # Linux reuses the ids of a namespace that has ended, so only two shells that are open
            # at once can show that the place stays the same.
            if not (is_first or self._has_moved):
                await self._compare_with_another()
            self._refuse_if_moved()
            await handshake.finish(shell)
            yield shell

    async def has_moved(self) -> bool:
        return self._has_moved

    async def require_lasting(self, feature: str) -> None:
        """Raise unless a later shell can come back here. Call this while a shell is open."""
        await self._compare_with_another()
        if self._has_moved:
            raise Unsupported(
                f"{feature} needs several shells in one place, but the command "
                f"{self._prefix[0]!r} {_ELSEWHERE}; use one that enters an existing place, such "
                "as `docker exec -i` or `nsenter`"
            )

    async def _compare_with_another(self) -> None:
        if self._is_lasting or self._has_moved:
            return
        async with AsyncExitStack() as stack:
            shell, handshake = await self._start(stack, _NOTHING)
            await handshake.finish(shell)
            while await shell.stdout.read(CHUNK):  # let it end, since we may have no right to kill
                pass
        self._is_lasting = not self._has_moved

    def _refuse_if_moved(self) -> None:
        if self._has_moved:
            raise ConnectFailed(
                f"the command {self._prefix[0]!r} {_ELSEWHERE}, or its place has restarted, so no "
                "further shell can reach this sandbox; connect again, or use a command that "
                "enters an existing place"
            )

    async def _start(self, stack: AsyncExitStack, request: ShellRequest) -> tuple[Shell, Handshake]:
        argv = [*self._prefix, "sh"]
        shell: Shell
        if not self._via:
            shell = await stack.enter_async_context(open_local_shell(argv))
        else:
            try:  # the prefix may hold relative paths, so prefer via's own directory
                shell = await stack.enter_async_context(self._via.spawn(argv))
            except FileError:
                shell = await stack.enter_async_context(self._via.spawn(argv, cwd="/"))
        self.unanswered = handshake = Handshake(self._prefix, request)
        place = await handshake.begin(shell)
        if self.unanswered is handshake:
            self.unanswered = None
        self._place = self._place or place
        self._has_moved |= place != self._place
        return shell, handshake
