"""The shells that carry a session with the Python launcher, one after another.

If a shell breaks and the session may resume, the next shell hands its pipes to the same launcher.
Each end then sends again the frames that the other did not get, so calls see only a delay.
"""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, Protocol

from sandline._builtin.launchers.python import bootstrap
from sandline._builtin.launchers.python.channel import Channel, Nonsense
from sandline._builtin.launchers.python.remote import protocol
from sandline._builtin.launchers.python.retries import FirstConnection, Outage, Retries
from sandline._builtin.launchers.settings import ShellSettings
from sandline._builtin.launchers.shell import Shell, ShellRequest, opens_launcher
from sandline._builtin.launchers.startup import as_connection_lost, send_first
from sandline._core.errors import ConnectionLost, IntegrityError, SandlineError
from sandline._core.requests import CHUNK
from sandline._core.tasks import logger, together
from sandline._core.validation import decode

if TYPE_CHECKING:
    from sandline._builtin.launchers.python.remote.settings import Settings

_OVERDUE_SECONDS = 7
"""How long the sandbox may stay silent after a command's deadline."""


class Hello(NamedTuple):
    is_resumed: bool
    is_first_process: bool
    is_on_terminal: bool
    is_root: bool
    killed_leftovers: bool
    directory: str


class Session(Protocol):
    error: SandlineError | None
    channel: Channel

    @property
    def is_idle(self) -> bool: ...

    def is_overdue(self) -> bool: ...

    def describe(self) -> "Settings": ...

    def begin(self, hello: Hello) -> bool:
        """The launcher has started a new session. Return False if that cannot take our place."""

    def end(self, error: SandlineError) -> None: ...


class Carrier:
    def __init__(self, session: Session, settings: ShellSettings, numbers: Iterator[int]) -> None:
        self.hello: Hello | None = None
        self.heard_at = time.time()
        self._session, self._channel = session, session.channel
        self._settings, self._options = settings, settings.options
        self._numbers = numbers
        self._retries: Retries = FirstConnection(settings)
        self._attempt = self._first_attempt = 0
        self._stuck_at: tuple[int, int] | None = None
        self._silent = self._usual_seconds = self._broke_at = 0.0

    async def run(self) -> None:
        """Carry the session until it ends."""
        opens_launcher.set(True)
        await self._use_shell()
        while not self._session.error:
            await asyncio.sleep(self._retries.next_pause())
            await self._use_shell()
            has_failed = self.hello and not (self._greeted.is_set() or self._session.error)
            if has_failed and self._settings.resume and await self._settings.has_stopped():
                self._session.end(_lost("the sandbox has stopped or restarted"))

    def on_hello(self, payload: bytes) -> None:
        *flags, directory = payload.split(b"\0")
        resumed, is_first, on_terminal, is_root, killed = (flag == b"1" for flag in flags)
        hello = Hello(resumed, is_first, on_terminal, is_root, killed, decode(directory))
        if not resumed:
            if not self._session.begin(hello):
                self._session.end(self._why_not_resumed())
                raise EOFError
            self._first_attempt = self._attempt
        elif self._settings.resume:
            logger.warning("the connection is back after %.1f s", time.monotonic() - self._broke_at)
        self.hello, self.heard_at, self._silent = hello, time.time(), 0
        self._usual_seconds = self._usual_seconds or time.monotonic() - self._opened_at
        self._deadline.reschedule(None)
        self._greeted.set()

    def _why_not_resumed(self) -> ConnectionLost:
        settings = self._settings
        if not settings.resume:
            return _lost("the connection was lost")
        if time.time() - self.heard_at > settings.resume_in_sandbox - self._options.keepalive:
            return self._too_long("the sandbox had stopped waiting")
        return _lost("the sandbox has restarted, or something in it killed its launcher")

    def _too_long(self, detail: object) -> ConnectionLost:
        return ConnectionLost(
            f"the outage was longer than resume allows ({self._settings.resume:g} s), so the "
            f"outcome is unknown; {detail}"
        )

    async def _use_shell(self) -> None:
        """Carry the session on a new shell until that breaks."""
        self._greeted, self._output = asyncio.Event(), bootstrap.BootOutput()
        self._attempt, self._opened_at = next(self._numbers), time.monotonic()
        request = ShellRequest(argv=bootstrap.launcher_argv(self._settings), is_framed=True)
        has_broken = False
        try:
            async with (
                asyncio.timeout(self._retries.next_timeout()) as self._deadline,
                self._settings.open_shell(request) as shell,
            ):
                try:
                    await self._converse(shell)
                except Exception as error:
                    has_broken = True
                    self._on_break(error)  # now, since closing a dead shell may take a while
                    if isinstance(self._session.error, bootstrap.NoPython):
                        await asyncio.Future()  # until the sh launcher has its connection
        except Exception as error:
            if not has_broken:
                self._on_break(error)

    def _on_break(self, error: Exception) -> None:
        if self._session.error:
            return
        # A connection that got no further than the last one has not ended the outage.
        stuck_at = self._channel.endpoint.stuck_at
        is_stuck = self._settings.resume and stuck_at and stuck_at == self._stuck_at
        if self.hello and self._greeted.is_set() and not is_stuck:
            self._stuck_at = stuck_at
            self._broke_at = time.monotonic() - self._silent
            self._retries = Outage(
                self._settings, self._silent, self._usual_seconds, self.hello.is_first_process
            )
        if isinstance(error, Nonsense):
            self._session.end(IntegrityError(str(error)))
        elif not self._retries.may_retry(error, self._output):
            self._session.end(self._explain(error))
        elif self._greeted.is_set() and self._settings.resume:
            logger.info("the connection was lost, so calls wait until it is back (%s)", error)

    def _explain(self, error: Exception) -> SandlineError:
        if isinstance(self._retries, Outage):
            if not (self._settings.resume and self._retries.is_over):
                return as_connection_lost(error)
            failure = self._too_long(
                f"the last attempt to reconnect failed: {self._output.explain(error)}"
            )
            failure.__cause__ = error
            return failure
        if isinstance(error, TimeoutError) and self._output.shell_has_started:
            return self._output.no_python("its Python did not start within connect_timeout")
        return self._output.explain(error)

    async def _converse(self, shell: Shell) -> None:
        nonce = os.urandom(protocol.NONCE_SIZE)
        self._channel.endpoint.connect(nonce)
        settings = self._session.describe()
        settings["nonce"], settings["message_limit"] = nonce, getattr(shell, "message_limit", 0)
        settings["attempt"], settings["resumes"] = self._attempt, self._first_attempt

        async def listen() -> None:
            rest = await self._skip_to_greeting(shell, nonce)
            if rest is not None:
                await self._channel.read_from(shell, rest)

        async def receive() -> None:
            # If the start fails, let both streams end, since either may say why.
            await together(listen(), self._output.collect(shell.stderr))
            raise EOFError("it ended")

        async def send() -> None:
            await send_first(shell, bootstrap.payload(settings))
            await self._greeted.wait()  # until then, Python reads ahead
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

    async def _keep_alive(self) -> None:
        """Send heartbeats, and raise if the sandbox falls silent.

        This counts steps, not seconds, so that a blocked event loop does not look like silence.
        """
        keepalive = self._options.keepalive
        step = keepalive / max(1, round(keepalive))
        patience = max(_OVERDUE_SECONDS, 1.4 * keepalive)
        since_ping = overdue = 0.0
        while True:
            self._channel.heard, due = False, time.time() + step
            await asyncio.sleep(step)
            is_overdue = self._session.is_overdue()
            if self._channel.heard or (self._session.is_idle and not self._settings.has_link):
                self.heard_at, self._silent, overdue = due, 0, 0
            else:
                self._silent, overdue = self._silent + step, overdue + step * is_overdue
            if self._silent + step / 2 > self._settings.silence or overdue >= patience:
                if not await self._wait_for_via(step):
                    raise TimeoutError(f"silent for {self._silent:.3g} s")
                self._silent = overdue = 0
            since_ping += step
            if since_ping + step / 2 > keepalive or is_overdue:
                since_ping = 0
                self._channel.ping()

    async def _wait_for_via(self, usual_seconds: float) -> bool:
        """Wait out an outage of the sandbox that runs our shell, and tell whether it had one."""
        via, started = self._settings.via, time.monotonic()
        if via and self._settings.resume_in_via:
            with suppress(SandlineError):
                await via.run(["true"], cwd="/")
                await asyncio.sleep(usual_seconds)
                return self._channel.heard or time.monotonic() - started > 2 * usual_seconds
        return False


def _lost(cause: str) -> ConnectionLost:
    return ConnectionLost(f"{cause}, so the outcome is unknown")
