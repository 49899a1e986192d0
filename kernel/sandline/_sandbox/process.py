"""`Process`: the caller's handle on a running command."""

import asyncio
from contextlib import suppress

from sandline._core.errors import InvalidRequest, SandlineError, StdinClosed, StreamConsumed
from sandline._core.hooks import Hooks
from sandline._core.hookspecs import sandline_wait
from sandline._core.requests import RawProcess, WaitRequest
from sandline._core.tasks import uninterrupted
from sandline._core.usage_errors import SuggestsAlternatives
from sandline._core.validation import check_signal, check_terminal
from sandline._sandbox.exit_status import ExitStatus
from sandline._sandbox.streams import FunctionSource, Reader, Writer

_DRAIN_SECONDS = 5


class Process(SuggestsAlternatives):
    """A command from `Sandbox.spawn` or `attach`. Unread output blocks it, unless it is a job."""

    def __init__(
        self,
        raw: RawProcess,
        hooks: Hooks,
        timeout: float | None = None,
        *,
        has_terminal: bool = False,
        is_job: bool = False,
    ) -> None:
        self._raw = raw
        set_timeout = getattr(raw, "set_timeout", None)  # older transports lack it
        self._sandbox_keeps_time = bool(timeout and set_timeout and set_timeout(timeout))
        self._has_terminal = has_terminal
        self._is_job = is_job
        self._hooks = hooks
        self._status = ExitStatus(raw, hooks)
        self._release: asyncio.Task[None] | None = None
        self.stdin = Writer(raw)
        self.stdout = Reader(raw.stdout, hooks)
        self.stderr = Reader(raw.stderr, hooks)

    @property
    def returncode(self) -> int | None:
        """The exit status, once it is known."""
        return self._status.code

    async def wait_status(self) -> int:
        """Return the exit status without reading output. Unread output can make this block."""
        return await self._status.get()

    async def wait(self) -> int:
        """Discard all unread output and return the exit status. This cannot deadlock.

        If any bytes were discarded from a stream, reading it later raises `StreamConsumed`.
        """
        return await (self.wait_status() if self._release else self._drain())

    async def terminate(self) -> None:
        """Kill the command and all its descendants: TERM first, then KILL after two seconds.

        This returns only once they are gone, even if it is cancelled. The output so far stays
        readable. If the command has already exited, this kills the background processes that it
        left.
        """
        if not self._release:
            await uninterrupted(self._raw.terminate())

    async def send_signal(self, name: str) -> None:
        """Send one signal, such as "INT", to the command's process group, if it still runs."""
        name = check_signal(name)
        if not self._release and self.returncode is None:
            await self._raw.send_signal(name)

    async def resize(self, columns: int, rows: int) -> None:
        """Change the size of the command's terminal."""
        if not self._has_terminal:
            raise InvalidRequest("this command has no terminal; spawn it with terminal=(80, 24)")
        check_terminal((columns, rows))
        if not self._release and self.returncode is None:
            await self._raw.resize(columns, rows)

    async def _terminate_if_running(self) -> bool:
        """Terminate the command if it is still running, and return whether it was."""
        if not self._status.running or await self._raw.has_exited():
            return False
        await uninterrupted(self._raw.terminate())
        return True

    async def _drain(self) -> int:
        unread = (FunctionSource(self.stdout._discard), FunctionSource(self.stderr._discard))
        request = WaitRequest(process=self._raw, unread=unread, wait_status=self.wait_status)
        return await self._hooks.call(sandline_wait, request)

    async def _close(self, reason: SandlineError | None = None) -> None:
        """Kill the command if it still runs, and release it. Pending calls raise `reason`."""
        if not self._release:
            if reason and self.returncode is None:
                self._fail(reason)
            self._release = asyncio.create_task(self._end())
        await uninterrupted(self._release)

    async def _end(self) -> None:
        try:
            if self._status.running and not self._is_job:
                await self._terminate_if_running()
                # The status arrives after the output, so drain that. The time limit is for a reader
                # that is stuck and holds the stream.
                with suppress(TimeoutError, SandlineError):
                    async with asyncio.timeout(_DRAIN_SECONDS):
                        await self._drain()
        finally:
            block = "the attach() block" if self._is_job else "the spawn() block"
            self.stdin._close(StdinClosed(f"{block} has ended, so its command takes no input"))
            self._fail(StreamConsumed(f"{block} has ended; read and wait inside it"))
            await self._status.stop()
            await self._raw.aclose()

    def _fail(self, error: SandlineError) -> None:
        self._status.fail(error)
        for stream in (self.stdin, self.stdout, self.stderr):
            stream._close(error)
