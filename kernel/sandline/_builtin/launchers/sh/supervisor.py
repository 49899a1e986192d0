"""The client's end of supervisor.sh."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple, Protocol

from sandline._builtin.launchers.settings import MISSED_KEEPALIVES, ShellSettings
from sandline._builtin.launchers.sh.bootstrap import first_line, shell_argv
from sandline._builtin.launchers.sh.markers import new_nonce
from sandline._builtin.launchers.sh.wrapper import Wrapper
from sandline._builtin.launchers.shell import Shell, ShellRequest, opens_launcher
from sandline._builtin.launchers.startup import StartupOutput, as_connection_lost, send_first
from sandline._core.errors import ConnectFailed, SandboxClosed, SandlineError, survivors
from sandline._core.pipe import Pipe
from sandline._core.requests import CHUNK, Source
from sandline._core.tasks import Outcome, cancel, together
from sandline._core.validation import decode

TOOLS = "cat chmod chown dd env grep id mkdir mv readlink rm setsid sha256sum sleep stat stty tee"
_CLOSE_SECONDS = 60
_PRESENCE_SECONDS = 0.1
"""Half of the time between two checks in deadlines.sh."""
# Each stop request scans all processes, so requests are batched. A batch's line must stay under
# PIPE_BUF.
_STOPS_AT_ONCE = 4
_COMMANDS_PER_STOP = 200


class RemoteInfo(NamedTuple):
    supervisor_pid: int
    can_switch_user: bool
    argument_limit: int
    """The bytes that a command's arguments and added variables may take."""
    directory: str


class Listener(Protocol):
    """Takes the supervisor's reports on one command."""

    @property
    def may_block_on_output(self) -> bool: ...

    def frame_confirmed(self) -> None: ...

    def judged(self, *, timed_out: bool) -> None: ...

    def fail(self, error: SandlineError) -> None: ...


class Supervisor:
    """Asks supervisor.sh to kill process trees, and detects a lost connection by heartbeats."""

    def __init__(self, settings: ShellSettings, on_end: Callable[[SandlineError], None]) -> None:
        self.remote = Outcome[RemoteInfo]()
        self.error: SandlineError | None = None
        """Set once the supervisor is unusable, to the reason."""
        self.heard = True
        """Set whenever anything arrives from the sandbox, on any shell."""
        self.heard_at = time.time()
        """Roughly when that last happened. Wall-clock time, which includes time spent suspended."""
        self.wrapper = Wrapper()
        self.listeners: dict[int, Listener] = {}
        """The commands that have been sent and have no status yet."""
        self._must_show_presence = asyncio.Event()
        self._settings = settings
        self._options = options = settings.options
        self._on_end = on_end
        self._nonce = new_nonce()
        self._startup_output = StartupOutput()
        self._outgoing = Pipe()
        self._to_stop: dict[int, Outcome[str]] = {}
        self._stopping: dict[int, list[Outcome[str]]] = {}
        self._queries: deque[Outcome[bool]] = deque()
        self._closed = Outcome[str]()
        script = first_line(
            *("pipe.sh", "process_tree.sh", "strays.sh"),
            *("timers.sh", "deadlines.sh", "supervisor.sh"),
            nonce=self._nonce,
            tag=settings.tag,
            limit_tag=settings.limit_tag,
            tools=TOOLS,
            directory=settings.directory or "",
            keepalive=round(options.keepalive * 100),
            lease=math.ceil(options.lease / options.keepalive) if settings.has_link else 0,
            keep_background="yes" if settings.keep_background else "",
        )
        self._task = asyncio.create_task(self._run(script))

    def send(self, *words: object) -> None:
        self._outgoing.feed(" ".join(map(str, words)).encode() + b"\n")

    async def stop(self, command: int) -> None:
        """Kill a command's process tree, and return once it is gone."""
        if self.error:
            raise self.error
        outcome = self._to_stop.setdefault(command, Outcome())
        asyncio.get_running_loop().call_soon(self._send_stops)
        _require_all_gone(await outcome.get())

    async def stop_all(self) -> None:
        await self.stop(0)

    async def is_running(self, command: int) -> bool:
        if self.error:
            raise self.error
        self._queries.append(answer := Outcome[bool]())
        self.send("ask", command)
        return await answer.get()

    def show_presence(self) -> None:
        """Report often that the client is here, for as long as a command may block on output.

        Time that a command spends blocked counts toward its timeout only while these arrive.
        """
        self._must_show_presence.set()

    async def close(self) -> None:
        """Kill everything that the sandbox started. Raise if that cannot be confirmed."""
        try:
            self.send("close")
            async with asyncio.timeout(_CLOSE_SECONDS):
                result = await self._closed.get()
                await asyncio.wait([self._task])
        except TimeoutError:
            raise as_connection_lost(TimeoutError("it never confirmed closing")) from None
        finally:
            await self.abandon()
        _require_all_gone(result)

    async def abandon(self) -> None:
        """Close the shell without a goodbye. supervisor.sh treats that as a lost client."""
        self._end(SandboxClosed("the sandbox was closed during this call"))
        await cancel(self._task)

    def _send_stops(self) -> None:
        while len(self._stopping) < _STOPS_AT_ONCE:
            # A batch is identified by its first command, so skip those that identify one already.
            batch = [c for c in self._to_stop if c not in self._stopping][:_COMMANDS_PER_STOP]
            if not batch:
                return
            self._stopping[batch[0]] = [self._to_stop.pop(command) for command in batch]
            self.send("stop", *batch)

    async def _run(self, script: bytes) -> None:
        opens_launcher.set(True)
        request = ShellRequest(argv=shell_argv(self._settings.tag, "supervisor"))
        try:
            async with (
                asyncio.timeout(self._options.connect_timeout) as deadline,
                self._settings.open_shell(request) as shell,
            ):
                try:
                    await send_first(shell, script)
                    await together(
                        self._listen(shell, deadline),
                        self._send(shell),
                        self._keep_alive(),
                        self._report_presence(),
                    )
                except Exception as error:
                    self._fail(error)  # now, since closing a dead shell may take a while
        except Exception as error:
            self._fail(error)
        finally:
            self._end(SandboxClosed("the sandbox was closed during this call"))

    def _fail(self, error: Exception) -> None:
        self._end(
            as_connection_lost(error)
            if self.remote.settled
            else self._startup_output.explain(error)
        )

    def _end(self, error: SandlineError) -> None:
        if self.error:
            return
        self.error = error
        self._outgoing.end()
        self.remote.fail(error)
        self._closed.fail(error)
        for query in self._queries:
            query.fail(error)
        for batch in [self._to_stop.values(), *self._stopping.values()]:
            for outcome in batch:
                outcome.fail(error)
        self._on_end(error)
        for listener in list(self.listeners.values()):
            listener.fail(error)

    async def _send(self, shell: Shell) -> None:
        while data := await self._outgoing.read(CHUNK):
            await shell.stdin.write(data)

    async def _keep_alive(self) -> None:
        await self.remote.get()
        # Count missed heartbeats, not seconds, so that a blocked event loop does not look like a
        # dead connection. Even without a link, a command can stop the supervisor.
        missed = 0
        while True:
            self.heard, due = False, time.time() + self._options.keepalive
            await asyncio.sleep(self._options.keepalive)
            if self.heard:
                self.heard_at = due
            missed = 0 if self.heard else missed + 1
            if missed >= MISSED_KEEPALIVES:
                raise TimeoutError(f"silent for {missed * self._options.keepalive:g} s")
            self.send("ping")

    async def _report_presence(self) -> None:
        while await self._must_show_presence.wait():
            self.send("here")
            await asyncio.sleep(_PRESENCE_SECONDS)
            if not any(listener.may_block_on_output for listener in self.listeners.values()):
                self._must_show_presence.clear()

    async def _listen(self, shell: Shell, deadline: asyncio.Timeout) -> None:
        async def take_answers() -> None:
            async for record in self._records(shell.stdout):
                self._handle(record)
                if self.remote.settled:
                    deadline.reschedule(None)
            if self.remote.settled:
                raise EOFError("the connection closed")

        await together(self._startup_output.collect(shell.stderr), take_answers())
        raise EOFError("it ended")

    async def _records(self, source: Source) -> AsyncIterator[str]:
        opening, greeted, pending = self._nonce.encode() + b"\0", False, b""
        while chunk := await source.read(CHUNK):
            self.heard = True
            pending += chunk
            if not greeted:
                self._startup_output.add(chunk.partition(opening)[0])
                before, found, after = pending.partition(opening)
                greeted, pending = bool(found), after if found else before[-len(opening) :]
            if greeted:
                *records, pending = pending.split(b"\0")
                for record in records:
                    yield decode(record)

    def _handle(self, record: str) -> None:
        verb, _, rest = record.partition(" ")
        if verb == "hello":
            pid, can_switch, stack, environment, directory = rest.split(" ", 4)
            room = _argument_limit(stack) - int(environment)
            self.remote.set(RemoteInfo(int(pid), can_switch == "1", room, directory))
        elif verb == "refused":
            raise ConnectFailed(f"the sandbox cannot be used: {rest}")
        elif verb == "stopped":
            result, first = rest.split()
            for outcome in self._stopping.pop(int(first)):
                outcome.set(result)
            self._send_stops()
        elif verb in ("in-time", "expired"):
            result, number = rest.split()
            if listener := self.listeners.get(int(number)):
                if result == "ok":
                    listener.judged(timed_out=verb == "expired")
                else:
                    listener.fail(_not_all_gone(result))
        elif verb == "fed":
            if listener := self.listeners.get(int(rest)):
                listener.frame_confirmed()
        elif verb == "answer":
            self._queries.popleft().set(rest == "running")
        elif verb == "closed":
            self._closed.set(rest)
        elif verb == "lost":
            raise TimeoutError("the sandbox heard nothing from this client for a whole lease")
        elif not self.remote.settled:
            self.wrapper.learn(record)


def _argument_limit(stack_kib: str) -> int:
    """Linux's limit on argv plus environment, minus a margin for what we do not count."""
    quarter = int(stack_kib) * 256 if stack_kib.isdigit() else math.inf
    return int(max(min(quarter, 6 << 20), 128 << 10)) - (16 << 10)


def _require_all_gone(result: str) -> None:
    if result != "ok":
        raise _not_all_gone(result)


def _not_all_gone(result: str) -> SandlineError:
    if result == "survivors":
        return survivors()
    if result == "strays":
        return SandlineError(
            "the command was killed, but a daemon that it started may still be running: "
            "on this system, the sh launcher cannot trace one that clears its environment; "
            "call end_processes(), which kills every command's processes"
        )
    return SandlineError(
        "processes may still be running, because the shell that was killing them died; "
        "call end_processes()"
    )
