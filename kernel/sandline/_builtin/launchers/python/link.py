"""A session with the Python launcher: the calls, and what they leave to the next session."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from sandline._builtin.launchers.link import LinkInfo
from sandline._builtin.launchers.python.call import Call
from sandline._builtin.launchers.python.carrier import Carrier, Hello
from sandline._builtin.launchers.python.channel import Channel
from sandline._builtin.launchers.python.command import Command
from sandline._builtin.launchers.python.remote import protocol
from sandline._builtin.launchers.python.remote.protocol import pack
from sandline._builtin.launchers.settings import ShellSettings
from sandline._builtin.launchers.shell import opens_launcher
from sandline._builtin.launchers.startup import as_connection_lost
from sandline._core.errors import SandboxClosed, SandlineError, StdinClosed
from sandline._core.requests import CHUNK, FileOperation, SpawnRequest
from sandline._core.tasks import Outcome, cancel, logger, uninterrupted
from sandline._core.validation import decode, encode, too_many_arguments

if TYPE_CHECKING:
    from sandline._builtin.launchers.python.remote.settings import Settings

_Call = TypeVar("_Call", bound=Call)

_CLOSE_SECONDS = 60
_EXIT_SECONDS = 2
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
        self.channel = Channel(self._on_frame, lambda number: self._calls.pop(number, None))
        self._settings = settings
        self._numbers = numbers
        self._history = history
        self._info = Outcome[LinkInfo]()
        self._calls: dict[int, Call] = {}
        self._closing: Call | None = None
        self._environment: Mapping[bytes, bytes] | None = None
        self._carrier = Carrier(self, settings, numbers)
        self._task = asyncio.create_task(self._carrier.run())
        self._task.add_done_callback(lambda _: self.end(_closed()))

    @property
    def heard_at(self) -> float:
        return self._carrier.heard_at

    async def ready(self) -> LinkInfo:
        return await self._info.get()

    async def spawn(self, request: SpawnRequest, directory: str) -> Command:
        program = self.encode_program(request, directory)
        command = Command(self.channel, next(self._numbers), request, directory, self._kill)
        flags = ("yes" if flag else "" for flag in (request.has_input, opens_launcher.get()))
        payload = pack("", *(request.terminal or ("", "")), *flags, program)
        return self._start(command, protocol.RUN, payload)

    def encode_program(self, request: SpawnRequest, directory: str) -> bytes:
        """Return the fields that remote/program.py reads, and update what it will inherit."""
        words = encode("\0".join([*map("=".join, request.env.items()), *request.argv]))
        if len(words) > _MAX_ARGUMENTS:
            raise too_many_arguments()
        inherited = self._settings.environment and self._settings.environment()
        if inherited is not None and inherited != self._environment:
            self._environment = dict(inherited)
            self.channel.send(protocol.ENVIRONMENT, 0, pack(*map(b"=".join, inherited.items())))
        place = encode(directory if request.cwd else "")
        return pack(self._user(request.user), place, len(request.env), words)

    def call(self, kind: int, payload: bytes = b"", path: str = "", credit: int = 0) -> Call:
        return self._start(Call(self.channel, next(self._numbers), path, credit), kind, payload)

    async def perform(self, request: FileOperation) -> list[str]:
        words = map(encode, (request.name, request.path, *request.arguments))
        payload = pack(self._user(request.user), *words)
        call = self.call(protocol.FILE, payload, request.path, protocol.FILE_CREDIT)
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
        for call in self._calls.values():
            call.fail(_closed())
        try:
            self._closing = self.call(protocol.CLOSE)
            async with asyncio.timeout(_CLOSE_SECONDS + self._settings.longest_outage):
                await self._closing.result.get()
            # On a terminal, the launcher exits only once we have let go.
            if self._carrier.hello and not self._carrier.hello.is_on_terminal:
                await asyncio.wait([self._task], timeout=_EXIT_SECONDS)
        except TimeoutError:
            raise as_connection_lost(TimeoutError("it never confirmed closing")) from None
        finally:
            await self.abandon()

    async def abandon(self) -> None:
        self.end(_closed())
        await cancel(self._task)

    # For the carrier

    @property
    def is_idle(self) -> bool:
        return not self._calls

    def is_overdue(self) -> bool:
        now = asyncio.get_running_loop().time()
        return any(call.deadline and call.deadline < now for call in self._calls.values())

    def describe(self) -> "Settings":
        settings, history = self._settings, self._history
        interrupted = history.interrupted | self._running()
        known = interrupted | ({} if settings.keep_background else history.background)
        return {
            "tag": settings.tag.encode(),
            "limit_tag": settings.limit_tag,
            "directory": encode(history.directory or settings.directory or ""),
            "is_first": history.directory is None,
            "keepalive": settings.options.keepalive,
            "lease": settings.options.lease if settings.has_link else 0,
            "resume": settings.resume_in_sandbox,
            "keep_background": settings.keep_background,
            "has_private_root": settings.has_private_root,
            "is_disposable": settings.is_disposable,
            "is_other_user": settings.is_other_user,
            "transport_has_users": settings.transport_has_users,
            "known_processes": [process for group in known.values() for process in group],
            "interrupted": list(interrupted),
            # The carrier fills in the first four of these, and the sandbox the others.
            "nonce": b"",
            "attempt": 0,
            "resumes": 0,
            "message_limit": 0,
            "environment": {},
            "directory_descriptor": -1,
        }

    def begin(self, hello: Hello) -> bool:
        if hello.killed_leftovers:
            logger.warning("the sandbox's launcher had been killed, so its processes were ended")
        if self._closing:  # the last launcher may have closed, and its reply have been lost
            self.channel.endpoint.forget_session()
            self._closing.send(protocol.CLOSE)
            return True
        if self._info.settled:
            return False
        self._history.interrupted = {}
        self._history.directory = hello.directory
        # A transport may have its own idea of a user. Only PID 1 overrides that, because a launcher
        # that ran as the user would not survive that user's `kill -9 -1`.
        overrides = hello.is_first_process or not self._settings.transport_has_users
        self._info.set(
            LinkInfo("python", hello.directory, hello.is_root, hello.is_root and overrides)
        )
        return True

    def end(self, error: SandlineError) -> None:
        if self.error:
            return
        self.error = error
        self._info.fail(error)
        self.channel.end()
        self._history.interrupted |= self._running()
        for call in self._calls.values():
            self.failed_a_call |= not call.result.settled
            call.fail(error)
        self._calls.clear()
        self.ended.set()

    def _running(self) -> dict[int, list[bytes]]:
        return {
            number: call.processes
            for number, call in self._calls.items()
            if isinstance(call, Command) and not call.result.settled
        }

    def _user(self, user: str | None) -> bytes:
        return b"" if user is None or self._settings.is_other_user else encode(user)

    def _start(self, call: _Call, kind: int, payload: bytes) -> _Call:
        if self.error:
            self.failed_a_call = True
            raise self.error
        self._calls[call.number] = call
        call.send(kind, payload)
        return call

    async def _kill(self, number: int) -> None:
        await self.call(protocol.KILL, pack(number)).result.get()

    def _on_frame(self, kind: int, number: int, payload: bytes) -> None:
        if kind == protocol.HELLO:
            self._carrier.on_hello(payload)
        elif call := self._calls.get(number):
            call.handle(kind, payload)
            if call.is_over:
                del self._calls[number]
            if kind == protocol.DONE and isinstance(call, Command) and call.processes:
                background = self._history.background
                background[number] = call.processes
                if len(background) > _REMEMBERED_COMMANDS:
                    del background[next(iter(background))]
            if call is self._closing and call.result.settled:
                self.end(_closed())  # so that the end of the connection is not taken for an outage


def _closed() -> SandboxClosed:
    return SandboxClosed("the sandbox was closed during this call")
