"""A session with the Python launcher, and the shell that carries it."""

import asyncio
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sandline._builtin.launchers.link import LinkInfo
from sandline._builtin.launchers.python import bootstrap
from sandline._builtin.launchers.python.call import Call
from sandline._builtin.launchers.python.channel import Channel
from sandline._builtin.launchers.python.command import Command
from sandline._builtin.launchers.python.remote import protocol
from sandline._builtin.launchers.python.remote.protocol import pack
from sandline._builtin.launchers.settings import ShellSettings
from sandline._builtin.launchers.shell import Shell, ShellRequest
from sandline._builtin.launchers.startup import as_connection_lost, send_first
from sandline._core.errors import SandboxClosed, SandlineError, StdinClosed
from sandline._core.requests import CHUNK, FileOperation, SpawnRequest
from sandline._core.tasks import Outcome, cancel, logger, together, uninterrupted
from sandline._core.validation import decode, encode, too_many_arguments

if TYPE_CHECKING:
    from sandline._builtin.launchers.python.remote.settings import Settings

_MISSED_KEEPALIVES = 4
_OVERDUE_SECONDS = 7
"""How long the sandbox may stay silent after a command's deadline."""
_CLOSE_SECONDS = 60
_EXIT_SECONDS = 2
_RESUME_SECONDS, _RESUME_PAUSE_SECONDS, _FAILED_SHELLS = 15, 0.1, 5
_MAX_ARGUMENTS = 6 << 20
_REMEMBERED_COMMANDS = 200


@dataclass
class History:
    """What one link leaves to the next, which may have to clean up after a dead launcher."""

    directory: str | None = None
    background: dict[int, list[bytes]] = field(default_factory=dict)
    interrupted: dict[int, list[bytes]] = field(default_factory=dict)


class PythonLink:
    def __init__(self, settings: ShellSettings, numbers: Iterator[int], history: History) -> None:
        self.error: SandlineError | None = None
        self.failed_a_call = False
        self.ended = asyncio.Event()
        self.heard_at = time.time()
        self._settings, self._options = settings, settings.options
        self._numbers = numbers
        self._history = history
        self._attempt = self._first_attempt = 0
        self._info = Outcome[LinkInfo]()
        self._calls: dict[int, Call] = {}
        self._channel = Channel(self._on_frame, lambda number: self._calls.pop(number, None))
        self._environment: Mapping[bytes, bytes] | None = None
        self._is_greeted = self._survives_kill_all = self._is_on_terminal = False
        self._task = asyncio.create_task(self._run())

    async def ready(self) -> LinkInfo:
        return await self._info.get()

    async def spawn(self, request: SpawnRequest, directory: str) -> Command:
        words = encode("\0".join([*map("=".join, request.env.items()), *request.argv]))
        if len(words) > _MAX_ARGUMENTS:
            raise too_many_arguments()
        inherited = self._settings.environment and self._settings.environment()
        if inherited is not None and inherited != self._environment:
            self._environment = dict(inherited)
            self._channel.send(protocol.ENVIRONMENT, 0, pack(*map(b"=".join, inherited.items())))
        command = Command(self._channel, next(self._numbers), request, directory, self._kill)
        fields = (
            self._user(request.user),
            encode(directory if request.cwd else ""),
            *(request.terminal or ("", "")),
            "yes" if request.has_input else "",
            len(request.env),
        )
        self._start(command, protocol.RUN, pack(*fields, words))
        return command

    async def perform(self, request: FileOperation) -> list[str]:
        call = Call(self._channel, next(self._numbers), request.path, protocol.FILE_CREDIT)
        words = map(encode, (request.name, request.path, *request.arguments))
        self._start(call, protocol.FILE, pack(self._user(request.user), *words))
        try:
            # The operation may fail early, and then its result says why.
            with suppress(StdinClosed):
                while request.source and (data := await request.source.read(CHUNK)):
                    await call.write(data)
            while request.sink and (data := await call.stdout.read(CHUNK)):
                await request.sink(data)
            return [decode(word) for word in await call.result.get()]
        finally:
            if not call.result.settled:
                with suppress(SandlineError):  # then the sandbox cleans up by itself
                    await uninterrupted(self._kill(call.number))

    async def stop_all(self) -> None:
        await self._kill(0)

    async def close(self) -> None:
        closed = SandboxClosed("the sandbox was closed during this call")
        for call in self._calls.values():
            call.fail(closed)
        try:
            async with asyncio.timeout(_CLOSE_SECONDS):
                await self._request(protocol.CLOSE)
            self._survives_kill_all = False
            if not self._is_on_terminal:  # where the launcher exits only once we have let go
                await asyncio.wait([self._task], timeout=_EXIT_SECONDS)
        except TimeoutError:
            raise as_connection_lost(TimeoutError("it never confirmed closing")) from None
        finally:
            await self.abandon()

    async def abandon(self) -> None:
        self._end(SandboxClosed("the sandbox was closed during this call"))
        await cancel(self._task)

    def _user(self, user: str | None) -> bytes:
        return b"" if user is None or self._settings.is_other_user else encode(user)

    def _start(self, call: Call, kind: int, payload: bytes) -> None:
        if self.error:
            self.failed_a_call = True
            raise self.error
        self._calls[call.number] = call
        call.send(kind, payload)

    async def _request(self, kind: int, payload: bytes = b"") -> None:
        self._start(call := Call(self._channel, next(self._numbers)), kind, payload)
        await call.result.get()

    async def _kill(self, number: int) -> None:
        await self._request(protocol.KILL, pack(number))

    def _on_frame(self, kind: int, number: int, payload: bytes) -> None:
        if kind == protocol.HELLO:
            self._on_hello(payload)
        elif call := self._calls.get(number):
            call.handle(kind, payload)
            if call.is_over:
                del self._calls[number]
            if kind == protocol.DONE and isinstance(call, Command) and call.processes:
                background = self._history.background
                background[number] = call.processes
                if len(background) > _REMEMBERED_COMMANDS:
                    del background[next(iter(background))]

    def _on_hello(self, payload: bytes) -> None:
        *flags, directory = payload.split(b"\0")
        resumed, is_first_process, self._is_on_terminal, is_root, killed_leftovers = (
            flag == b"1" for flag in flags
        )
        if self._info.settled and not resumed:
            raise ConnectionResetError("the connection closed")
        if killed_leftovers:
            logger.warning("the sandbox's launcher had been killed, so its processes were ended")
        self._is_greeted, self._survives_kill_all = True, is_first_process
        self._first_attempt = self._first_attempt or self._attempt
        self._deadline.reschedule(None)
        self._history.interrupted = {}
        # A transport may have its own idea of a user. Only PID 1 overrides that, because a launcher
        # that ran as the user would not survive that user's `kill -9 -1`.
        serves_users = is_root and (is_first_process or not self._settings.transport_has_users)
        self._info.set(LinkInfo("python", decode(directory), is_root, serves_users))

    def _end(self, error: SandlineError) -> None:
        if self.error:
            return
        self.error = error
        self._info.fail(error)
        self._channel.end()
        for number, call in self._calls.items():
            if isinstance(call, Command) and not call.result.settled:
                self._history.interrupted[number] = call.processes
            self.failed_a_call |= not call.result.settled
            call.fail(error)
        self._calls.clear()
        self.ended.set()

    async def _run(self) -> None:
        try:
            await self._use_shell(self._options.connect_timeout)
            # PID 1 survives `kill -9 -1`, but the shell does not. Carry on with a new one.
            give_up, failures = 0.0, 0
            while not self.error:
                if self._is_greeted:
                    give_up, failures = time.monotonic() + _RESUME_SECONDS, 0
                else:
                    failures += not self._output.shell_has_started
                    await asyncio.sleep(_RESUME_PAUSE_SECONDS)
                if failures >= _FAILED_SHELLS or time.monotonic() > give_up:
                    self._fail(EOFError("the connection closed"))
                else:
                    await self._use_shell(give_up - time.monotonic())
        finally:
            self._end(SandboxClosed("the sandbox was closed during this call"))

    async def _use_shell(self, timeout: float) -> None:
        """Carry the session on a new shell until that breaks."""
        self._is_greeted, self._output = False, bootstrap.BootOutput()
        self._attempt = next(self._numbers)
        request = ShellRequest(argv=bootstrap.launcher_argv(self._settings), is_framed=True)
        try:
            async with (
                asyncio.timeout(timeout) as self._deadline,
                self._settings.open_shell(request) as shell,
            ):
                try:
                    await self._converse(shell)
                except Exception as error:
                    was_killed = isinstance(error, EOFError | bootstrap.NoPython)
                    if not (was_killed and self._survives_kill_all):
                        self._fail(error)  # now, since closing a dead shell may take a while
                    if isinstance(self.error, bootstrap.NoPython):
                        await asyncio.Future()  # until the sh launcher has its connection
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        if self._info.settled:
            self._end(as_connection_lost(error))
        elif isinstance(error, TimeoutError) and self._output.shell_has_started:
            self._end(self._output.no_python("its Python did not start within connect_timeout"))
        else:
            self._end(self._output.explain(error))

    async def _converse(self, shell: Shell) -> None:
        nonce = os.urandom(protocol.NONCE_SIZE)
        self._channel.endpoint.connect(nonce)
        greeted = asyncio.Event()

        async def listen() -> None:
            rest = await self._skip_to_greeting(shell, nonce)
            if rest is not None:
                greeted.set()
                await self._channel.read_from(shell, rest)

        async def receive() -> None:
            # If the start fails, let both streams end, since either may say why.
            await together(listen(), self._output.collect(shell.stderr))
            raise EOFError("it ended")

        async def send() -> None:
            await send_first(shell, bootstrap.payload(self._describe(shell, nonce)))
            await greeted.wait()  # until then, Python reads ahead
            await together(self._channel.write_to(shell), self._keep_alive())

        await together(receive(), send())

    async def _skip_to_greeting(self, shell: Shell, nonce: bytes) -> bytes | None:
        """Return what followed the launcher's greeting, or None if there never was one."""
        held = b""
        while chunk := await shell.stdout.read(CHUNK):
            _, found, rest = (held + chunk).partition(nonce)
            if found:
                return rest
            held = (held + chunk)[-len(nonce) :]
            self._output.add(chunk)
            self._output.check()
        return None

    def _describe(self, shell: Shell, nonce: bytes) -> "Settings":
        settings, history = self._settings, self._history
        known = history.interrupted | ({} if settings.keep_background else history.background)
        return {
            "tag": settings.tag.encode(),
            "limit_tag": settings.limit_tag,
            "nonce": nonce,
            "attempt": self._attempt,
            "resumes": self._first_attempt,
            "directory": encode(history.directory or settings.directory or ""),
            "is_first": history.directory is None,
            "keepalive": self._options.keepalive,
            "lease": self._options.lease if settings.has_link else 0,
            "keep_background": settings.keep_background,
            "message_limit": getattr(shell, "message_limit", 0),
            "has_private_root": settings.has_private_root,
            "is_disposable": settings.is_disposable,
            "is_other_user": settings.is_other_user,
            "transport_has_users": settings.transport_has_users,
            "known_processes": [process for group in known.values() for process in group],
            "interrupted": list(history.interrupted),
            "environment": {},
            "directory_descriptor": -1,
        }

    async def _keep_alive(self) -> None:
        """Send heartbeats, and raise if the sandbox falls silent.

        This counts steps, not seconds, so that a blocked event loop does not look like silence.
        """
        keepalive, loop = self._options.keepalive, asyncio.get_running_loop()
        step = keepalive / max(1, round(keepalive))
        patience = max(_OVERDUE_SECONDS, 1.4 * keepalive)
        since_ping = silent = overdue = 0.0
        while True:
            self._channel.heard, due = False, time.time() + step
            await asyncio.sleep(step)
            now = loop.time()
            is_overdue = any(c.deadline and c.deadline < now for c in self._calls.values())
            if self._channel.heard or not (self._settings.has_link or self._calls):
                self.heard_at, silent, overdue = due, 0, 0
            else:
                silent, overdue = silent + step, overdue + step * is_overdue
            if silent + step / 2 > _MISSED_KEEPALIVES * keepalive or overdue >= patience:
                raise TimeoutError(f"silent for {silent:.3g} s")
            since_ping += step
            if since_ping + step / 2 > keepalive or is_overdue:
                since_ping = 0
                self._channel.ping()
