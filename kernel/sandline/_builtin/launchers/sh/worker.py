"""The client's end of worker.sh and terminal.sh."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from sandline._builtin.launchers.settings import ShellSettings
from sandline._builtin.launchers.sh.bootstrap import first_line, shell_argv
from sandline._builtin.launchers.sh.command import Command
from sandline._builtin.launchers.sh.markers import Marker, Scanner, new_nonce
from sandline._builtin.launchers.sh.supervisor import Supervisor
from sandline._builtin.launchers.shell import Shell, ShellRequest
from sandline._builtin.launchers.startup import StartupOutput, as_connection_lost, send_first
from sandline._core.errors import IntegrityError, SandlineError, file_error
from sandline._core.requests import CHUNK, Source
from sandline._core.tasks import together, uninterrupted
from sandline._sandbox.process import Process

NextCommand = Callable[["Worker"], Awaitable[Command | None]]

_READY_SECONDS = 1.0
"""If a worker is not ready this long after an exit, a background process holds its pipes."""
_EXIT_SECONDS = 5.0
_HANG_UP_SECONDS = 2.0
_FLUSH_SECONDS = 0.005
_DIED = "was killed, lacked a tool, or met the sandbox's limit on processes"


class Worker:
    """One remote shell. It runs commands from `next_command` until that returns None."""

    _scripts: tuple[str, ...] = ("pipe.sh", "launch.sh", "memory.sh", "worker.sh")
    _output_descriptors: tuple[int, ...] = (4, 5)
    _exit_command = b"sl_leave\n"
    _has_heartbeat = True

    def __init__(
        self,
        settings: ShellSettings,
        number: int,
        supervisor: Supervisor,
        next_command: NextCommand,
    ) -> None:
        self.number = number
        self.command: Command | None = None
        self.has_started = False
        self._settings = settings
        self._supervisor = supervisor
        self._next_command = next_command
        self._nonce = new_nonce()
        self._startup_output = StartupOutput()
        self._pid = 0
        self._readiness = 0
        self._ready = asyncio.Event()
        self._exits = 0
        self._deadline: asyncio.Timeout | None = None
        self._leaving = False

    async def run(self, terminal: tuple[int, int] | None) -> SandlineError | None:
        """Run commands until dismissed. If the shell breaks instead, return the error."""
        argv = shell_argv(self._settings.tag, f"worker-{self.number}")
        try:
            async with (
                asyncio.timeout(self._settings.options.connect_timeout) as self._deadline,
                self._settings.open_shell(ShellRequest(argv=argv, terminal=terminal)) as shell,
            ):
                try:
                    await self._send_scripts(shell)
                    await together(self._work(shell), self._receive(shell))
                finally:
                    if isinstance(shell, Process) and not (self.command or terminal):
                        await uninterrupted(_hang_up(shell))
        except Exception as error:
            if not self._leaving:
                return (
                    as_connection_lost(error)
                    if self.has_started
                    else self._startup_output.explain(error)
                )
        return None

    async def _send_scripts(self, shell: Shell) -> None:
        remote = await self._supervisor.remote.get()
        script = first_line(
            *self._scripts,
            sl_nonce=self._nonce,
            sl_limit_tag=self._settings.limit_tag,
            sl_supervisor=remote.supervisor_pid,
            sl_setsid=self._supervisor.wrapper.setsid,
            sl_private="yes" if self._settings.has_private_root else "",
            sl_other_user="yes" if self._settings.is_other_user else "",
        )
        await send_first(shell, script)

    async def _work(self, shell: Shell) -> None:
        await self._ready.wait()
        self._set_deadline(None)
        self.has_started = True
        try:
            while command := await self._next_command(self):
                self._ready.clear()
                self.command, self._exits = command, 0
                async with asyncio.timeout(None) as self._deadline:
                    await self._send(shell, command)
                    await self._ready.wait()
                self.command = self._deadline = None
            self._leaving = True
            await shell.stdin.write(self._exit_command)
        except TimeoutError:
            self._leaving, self._deadline = True, None
            if self.command:
                await self.command.input_may_close()
            self._supervisor.send("dismiss", self.number)
        # Wait for the shell to exit. Closing a live one may kill its background processes.
        await asyncio.sleep(_EXIT_SECONDS)
        raise TimeoutError

    async def _send(self, shell: Shell, command: Command) -> None:
        await shell.stdin.write(command.request_line(self._settings.tag))
        if command.has_input:
            while data := await command.input.read(await command.window.room()):
                if command.status.settled:
                    break
                command.window.frame_sent(len(data))
                await shell.stdin.write(b"%d\n%s" % (len(data), data))
            async with command.stopping:
                pass
            if command.status.error and not command.start.error:
                raise command.status.error  # it may have survived, so it must not see end-of-file
            await shell.stdin.write(b"0\n")

    async def _receive(self, shell: Shell) -> None:
        merged = len(self._output_descriptors) == 1
        stderr = (
            self._startup_output.collect(shell.stderr) if merged else self._split(shell.stderr, 1)
        )
        await together(self._split(shell.stdout, 0), stderr)
        raise EOFError("it ended")

    async def _split(self, source: Source, stream: int) -> None:
        scanner = Scanner(self._nonce)
        while chunk := await self._read(source, stream, scanner.undecided):
            self._supervisor.heard = True
            for event in scanner.feed(chunk):
                if isinstance(event, Marker):
                    self._handle(event, stream)
                elif self.command:
                    self.command.add_output(stream, event)
                elif not self.has_started:
                    self._startup_output.add(event)
            if self.command:
                await self.command.outputs[stream].room()
        # During start-up, let the other stream finish. It may explain the failure.
        if self.has_started:
            raise EOFError("the connection closed")

    async def _read(self, source: Source, stream: int, undecided: bool) -> bytes:
        if undecided and self.command:
            # The scanner is holding bytes that may start a marker, and the command may be waiting
            # for a reply to them. Ask the supervisor to write an empty marker behind them.
            delay = _FLUSH_SECONDS
        elif self.command and self._settings.has_link and stream == 0 and self._has_heartbeat:
            # Each shell may be a connection of its own, which a proxy would cut for being idle.
            # The marker ends this read, so the next read asks again.
            delay = self._settings.options.keepalive
        else:
            return await source.read(CHUNK)
        descriptor = self._output_descriptors[stream]
        words = ("flush", self.number, self._pid, descriptor, self._nonce)
        flush = asyncio.get_running_loop().call_later(delay, self._supervisor.send, *words)
        try:
            return await source.read(CHUNK)
        finally:
            flush.cancel()

    def _handle(self, marker: Marker, stream: int) -> None:
        streams = len(self._output_descriptors)
        match marker.kind, self.command:
            case "R", _:
                self._pid = marker.number
                self._readiness += 1
                if self._readiness % streams == 0:
                    self._ready.set()
            case "S", Command() as command:
                command.start.set(None)
            case "F", Command() as command:
                command.fail(file_error(marker.number, command.directory))
            case "O", Command() as command if command.ran_alone or not marker.number:
                command.oom_killed = bool(marker.number)
            case "X", Command() as command:
                if stream == 0 and not command.start.settled:
                    raise EOFError("the sandbox could not start the command")
                self._exit(command, marker.number, stream)
            case "G", Command() as command if self._exits < streams:
                raise EOFError(f"the command's shell or a relay of its output {_DIED}")
            case "B", _:
                raise IntegrityError(f"the relay of the command's input {_DIED}")

    def _exit(self, command: Command, status: int, stream: int) -> None:
        # The start marker comes on stdout, so stderr's exit marker can arrive before it.
        self._exits += 1
        if command.start.settled:
            command.exit(status)
            command.outputs[stream].end()
        if self._exits == len(self._output_descriptors):
            for output in command.outputs:
                output.end()
            self._set_deadline(_READY_SECONDS)

    def _set_deadline(self, seconds: float | None) -> None:
        if self._deadline and not self._deadline.expired():
            now = asyncio.get_running_loop().time()
            self._deadline.reschedule(None if seconds is None else now + seconds)


class TerminalWorker(Worker):
    """A remote shell on a terminal. It runs one command, and types its input unframed."""

    _scripts = ("launch.sh", "terminal.sh")
    _output_descriptors = (1,)
    _exit_command = b"exit\n"
    _has_heartbeat = False  # markers would move the column that the terminal keeps for tabs

    async def _send(self, shell: Shell, command: Command) -> None:
        command.resize_terminal = shell.resize
        await shell.stdin.write(command.request_line(self._settings.tag))
        with suppress(SandlineError):
            await command.start.get()
        while (data := await command.input.read(CHUNK)) and not command.status.settled:
            await shell.stdin.write(data)
        if not command.status.settled:
            await shell.stdin.write(b"\x04")


async def _hang_up(shell: Process) -> None:
    """End an idle shell that is another sandbox's command, without killing its tree.

    The tree may hold a helper that has to clean up, such as Podman's conmon.
    """
    with suppress(SandlineError, TimeoutError):
        await shell.stdin.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(shell.wait(), _HANG_UP_SECONDS)
        await shell.send_signal("KILL")
        await asyncio.wait_for(shell.wait(), _HANG_UP_SECONDS)
