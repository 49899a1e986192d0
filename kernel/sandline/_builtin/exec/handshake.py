"""Turning the `sh` that a prefix runs into the program that the launcher asked for.

Some prefixes pass their arguments on exactly. Others, such as `ssh host`, join them for a shell to
split again. The single word `sh` survives both, so the real arguments follow on its stdin.
"""

import asyncio
import re
from collections.abc import Iterator, Sequence

from sandline._builtin.launchers.shell import Shell, ShellRequest
from sandline._builtin.launchers.startup import send_first
from sandline._builtin.scripts import quote, script
from sandline._core.errors import ConnectFailed
from sandline._core.requests import CHUNK
from sandline._core.tasks import cancel
from sandline._core.validation import decode, encode
from sandline._models.secrets import Secrets
from sandline._sandbox.process import Process

_ANSWER = re.compile(rb"sandline:(usable|terminal|outside) ([\w/-]*);")
# On a terminal that gets no input, a prompt is all that sh prints. BusyBox adds a cursor query.
_PROMPT = re.compile(rb"[#$] (\x1b\[6n)?\Z")
_ON_STDERR = "sandline:stderr\n"
_KEPT, _SHOWN = 4096, 400
_NOT_FOUND = 127


class Handshake:
    """The start of one shell. Its errors name only the program, since a prefix may hold secrets."""

    def __init__(self, prefix: Sequence[str], request: ShellRequest) -> None:
        self._prefix, self._request = prefix, request
        self._stdout = self._stderr = b""

    async def begin(self, shell: Shell) -> str:
        """Return a name for the shell's machine and namespaces. The shell waits for `finish`."""
        line = script("exec/handshake.sh").replace("\n", " ")
        if not self._request.is_framed:
            line = f"printf 'sandline:%s\\n' stderr >&2; {line}"
        collecting = asyncio.create_task(self._collect_stderr(shell))
        try:
            program = " ".join(map(quote, self._request.argv))
            await send_first(shell, encode(f"{line} exec {program}\n"))
            if (place := await self._read_answer(shell)) is not None:
                return place
            await collecting
        finally:
            await cancel(collecting)
        if isinstance(shell, Process) and await shell.wait_status() == _NOT_FOUND:
            raise self.failure("is not installed on the sandbox given as via, or found no `sh`")
        raise self.failure(
            "ended without starting a shell; it must run its arguments with no prompt, pass stdin "
            "on (as with `docker exec -i`) and ask for no terminal (no -t)"
        )

    async def finish(self, shell: Shell) -> None:
        """Start the program. Until now sh could have read ahead, and taken the program's input."""
        await send_first(shell, b"\n")

    def failure(self, problem: str) -> ConnectFailed:
        said = decode(self._stdout + self._stderr).replace(_ON_STDERR, "")
        for secret in sorted(filter(None, _secrets(self._prefix)), key=len, reverse=True):
            said = said.replace(secret, "***")
        problem, said = f"the command {self._prefix[0]!r} {problem}", said.strip()[-_SHOWN:]
        return ConnectFailed(f"{problem}; it said {said!r}" if said else problem)

    async def _read_answer(self, shell: Shell) -> str | None:
        while chunk := await shell.stdout.read(CHUNK):
            self._stdout = self._stdout[-_KEPT:] + chunk
            answer = _ANSWER.search(self._stdout)
            if answer[1] == b"terminal" if answer else _PROMPT.search(self._stdout):
                problem = "adds a terminal, which alters data; leave out -t, and keep -i"
            elif encode(_ON_STDERR) in self._stdout:
                problem = "merges stderr into stdout, which only the Python launcher can work with"
            elif answer and answer[1] == b"outside":
                problem = (
                    "makes a PID namespace, but leaves the shell or /proc outside it; add "
                    "`--fork --mount-proc` to unshare, or `--proc /proc` to bwrap"
                )
            elif answer:
                return decode(answer[2])
            else:
                continue
            self._stdout = b""  # which is our own words by now
            raise self.failure(problem)
        return None

    async def _collect_stderr(self, shell: Shell) -> None:
        while chunk := await shell.stderr.read(CHUNK):
            self._stderr = self._stderr[-_KEPT:] + chunk


def _secrets(prefix: Sequence[str]) -> Iterator[str]:
    """The values in words such as `--token X`, `PASSWORD=X` and `https://me:X@host`."""
    for before, word in zip(["", *prefix], prefix, strict=False):
        if before.startswith("-") and "=" not in before and Secrets.is_secret_name(before):
            yield word
        for equals in re.finditer("=", word):
            if Secrets.is_secret_name(word[: equals.start()]):
                yield word[equals.end() :]
        yield from re.findall(r"://[^/:@]*:([^/]*)@", word)
