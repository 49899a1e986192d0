"""`Session`: a shell that keeps its state from one command to the next. It needs only `spawn`.

A session is one long command, session.sh. It runs an interactive shell, because only that kind
survives errors and interruptions, and beside it a controller that can interrupt it.

For each of the caller's commands we also run a stand-in: a small process that does nothing but own
three new pipes. The shell reads the command from the stand-in's stdin and writes to its stdout and
stderr, through /proc. So the streams, the timeout and the size limit are those of an ordinary
command, and nothing ever has to be found in the output.

The shell marks each command's processes with a limit on resident memory, which Linux does not
enforce. That is how the controller tells them from earlier background jobs.
"""

import asyncio
import dataclasses
import functools
import itertools
import random
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Literal

from sandline._core import validation
from sandline._core.errors import (
    CommandTimeout,
    ConnectionLost,
    InvalidRequest,
    OutputLimitExceeded,
    SandlineError,
    SessionClosed,
    Unsupported,
)
from sandline._core.requests import SpawnRequest
from sandline._core.tasks import Outcome, cancel, uninterrupted
from sandline._core.usage_errors import SuggestsAlternatives
from sandline._core.values import CommandResult
from sandline._sandbox.process import Process
from sandline._sandbox.process_table import ProcessTable
from sandline._sandbox.run import RunLimits, check_status, run_to_end
from sandline._sandbox.streams import DEFAULT_LIMIT

# Scripts travel in the environment, so that no `pkill -f` matches their words.
_EVAL = ("/bin/sh", "-c", 'eval "$sl_script"')
_SETUP = (
    "unset HISTFILE MAILCHECK; trap '' PROF; trap : INT; set +m; "
    '[ -z "$BASH_VERSION" ] || set +H +o history'
)
# What the shell runs. The backslashes keep aliases out, and `command` keeps functions out. PROF
# becomes INT between two commands, since a shell that is waiting for one may take INT for handled.
# It must not do so at the prompt, where that corrupts bash's input. A second PROF wakes `read`.
_TO_SHELL = r"""
\unset -f command; sl_status=0; sl_return() {{ \command trap "$2" PROF; \return "$1"; }}
\command ulimit -S -m {kibibytes}; \
\sl_return {status} '\command trap : PROF; \command trap - INT; \command kill -INT "$$"' && \:; \
\command . /proc/PID/fd/4 </dev/null >|/proc/PID/fd/5 2>|/proc/PID/fd/6; \
sl_source=$?; \command trap "" PROF
\command echo {number} "$?" "${{sl_source-}}" "${{sl_status-}}" >|/proc/{controller}/fd/4; \
\command trap "" PROF; sl_source=; \command echo {number} >|/proc/{controller}/fd/8"""
_TO_SHELL = _TO_SHELL.replace("\\\n", "").replace("'", "'\\''").replace("PID", "'$$'")
# With this after a command, `.` itself succeeds. So `set -e` still spares `false && true`.
_SAVE_STATUS = "\n{ sl_status=$?; } 2>/dev/null\n"
_MAY_GO_ON = re.compile(r"<<|(&&|\||\\|\(\s*\))\s*(#[^\n]*\s*)?\Z")
_MAX_COMMAND = 64 << 20
_STAND_IN = f"""
exec 4<&0 5>&1 6>&2 </proc/{{controller}}/fd/8 || exit
ended() {{{{ while read -r n && [ "$n" != {{number}} ]; do :; done; }}}}
trap 'echo {{abort}} >/proc/{{controller}}/fd/3; ended; exit 143' TERM
printf '%s\\n' '{_TO_SHELL}' >/proc/{{controller}}/fd/5
ended
"""
_ABORT_SECONDS, _EXIT_SECONDS = 15, 5


@functools.cache
def _script() -> str:
    return Path(__file__).with_suffix(".sh").read_text("ascii")


@asynccontextmanager
async def open_session(processes: ProcessTable, start: SpawnRequest) -> AsyncIterator["Session"]:
    env = {**start.env, "sl_script": _script(), "sl_setup": _SETUP}
    async with processes.start(dataclasses.replace(start, argv=_EVAL, env=env)) as process:
        await process._raw.started()
        if not (controller := (await process.stdout.readline()).strip()).isdigit():
            raise Unsupported(
                "a session could not start; it needs sh, grep, sleep and a mounted /proc, and room "
                "for four processes"
            )
        session = Session(processes, process, int(controller), start.user)
        try:
            yield session
        finally:
            await uninterrupted(session._close())


class Session(SuggestsAlternatives):
    """A shell from `Sandbox.session`. Its directory, variables and functions persist."""

    def __init__(
        self, processes: ProcessTable, process: Process, controller: int, user: str | None
    ) -> None:
        self._processes, self._process = processes, process
        self._controller, self._user = controller, user
        self._numbers = itertools.count(1)
        self._first_mark = random.SystemRandom().randrange(10**14, 8 * 10**15)
        self._turn = asyncio.Lock()
        self._number = self._last_status = 0
        self._status, self._aborted = Outcome[int](), Outcome[None]()
        self._why_closed: str | None = None
        self._listening = asyncio.create_task(self._listen())

    @property
    def closed(self) -> bool:
        """True once the shell is known to have ended. Calls then raise `SessionClosed`."""
        return self._why_closed is not None

    async def run(
        self,
        command: str,
        *,
        timeout: float | None = None,
        check: bool = False,
        max_output: int = DEFAULT_LIMIT,
        overflow: Literal["raise", "truncate"] = "raise",
    ) -> CommandResult:
        """Run shell code, with no input. The arguments and errors are those of `Sandbox.run`.

        A timeout or a cancellation kills only this command's processes, and the shell goes on. If
        the command makes the shell exit, the result has that status. Concurrent calls take turns.
        """
        if not isinstance(command, str):
            raise InvalidRequest("a session runs shell code; pass a str, as from shlex.join(argv)")
        validation.check_word(command, "the command", limit=_MAX_COMMAND)
        code = validation.encode(command + ("\n" if _MAY_GO_ON.search(command) else _SAVE_STATUS))
        limits = RunLimits.checked(timeout, max_output, overflow)
        async with self._turn:
            self._processes.require()
            if self._why_closed:
                raise SessionClosed(f"{self._why_closed}, so nothing ran; open a new session")
            result = await self._run(code, limits)
        return check_status(result) if check else result

    async def _run(self, code: bytes, limits: RunLimits) -> CommandResult:
        self._number, self._status, self._aborted = next(self._numbers), Outcome(), Outcome()
        kibibytes = self._first_mark + self._number
        abort = f"abort {self._number} {kibibytes * 1024}"
        script = _STAND_IN.format(
            controller=self._controller,
            number=self._number,
            status=self._last_status,
            kibibytes=kibibytes,
            abort=abort,
        )
        request = SpawnRequest(argv=_EVAL, env={"sl_script": script}, cwd="/", user=self._user)
        try:
            async with self._processes.start(request, limits.timeout) as stand_in:
                result = await run_to_end(stand_in, code, limits, self._processes.resume)
        except ConnectionLost:
            self._end("the connection was lost, and the session's shell with it")
            raise
        except (asyncio.CancelledError, CommandTimeout, OutputLimitExceeded):
            await uninterrupted(self._abort(abort))
            raise
        if result.returncode:
            await uninterrupted(self._abort(abort))
            self._end("a command killed the process that carried its output")
            await self._process.terminate()
            raise SessionClosed(
                f"{self._why_closed}, so its outcome is unknown; open a new session"
            )
        self._last_status = await self._status.get()
        return result.model_copy(update={"returncode": self._last_status})

    async def _abort(self, request: str) -> None:
        """Return once the command's processes are gone. If need be, the whole session goes too."""
        self._last_status = 143
        try:
            async with asyncio.timeout(_ABORT_SECONDS + self._processes.resume):
                await self._process.stdin.write(f"{request}\n")
                await self._aborted.get()
        except (SandlineError, TimeoutError):
            self._end("the session's shell could not be interrupted, and was killed")
            with suppress(ConnectionLost):
                await self._process.terminate()

    async def _listen(self) -> None:
        try:
            async for line in self._process.stdout.lines(limit=100):
                subject, _, news = line.decode(errors="replace").strip().partition(" ")
                if subject == "exit" and news.isdecimal():
                    self._status.set(int(news))
                    self._end(f"the session's shell has exited with {news}")
                elif subject == str(self._number) and news == "aborted":
                    self._aborted.set(None)
                elif subject == str(self._number):
                    # At most one of these is not 0, depending on how the command ended.
                    self._status.set(max(map(int, re.findall("[0-9]+", news)), default=0))
            self._end("the session's shell was killed")
        except SandlineError as error:
            self._status.fail(error)
            self._end(f"the session's shell is gone ({error})")

    def _end(self, why: str) -> None:
        self._why_closed = self._why_closed or why
        closed = SessionClosed(f"{self._why_closed}, so the outcome is unknown; open a new session")
        self._status.fail(closed)
        self._aborted.fail(closed)

    async def _close(self) -> None:
        """An idle shell exits by itself, which leaves its background jobs running."""
        self._end("the session() block has ended")
        try:
            if not self._turn.locked():
                with suppress(SandlineError, TimeoutError):
                    async with asyncio.timeout(_EXIT_SECONDS + self._processes.resume):
                        await self._process.stdin.close()
                        await self._process.wait_status()
        finally:
            await cancel(self._listening)
