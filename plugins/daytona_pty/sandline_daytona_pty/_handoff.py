"""The hand-off: takes a terminal from an interactive shell's prompt to running our script.

The client types one short line. That line replaces the shell with `sh`, puts the terminal in raw
mode, and then runs each line that follows. The first of those echoes all 256 byte values, which
proves that the terminal does not alter data. Nothing is written to disk.

What follows is either a script that stays between the terminal and the program (`run_script`), or
the program itself, directly on the terminal (`run_directly`).
"""

import asyncio
import re
import secrets
import shlex
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from sandline import ConnectFailed
from sandline_daytona_pty._terminal import Terminal

_FALLBACK = (
    "-echo -icanon min 1 time 0 -isig -iexten -ixon -ixoff -icrnl -inlcr -igncr -istrip -opost"
)
# The line that the client types, followed by a random token that becomes $0.
# - The reply `<token:status>` is built by the shell, so the line's echo cannot be mistaken for it.
# - The loop drops everything up to the token, so a second copy of this line does nothing.
# - Input goes through a pipe because on a terminal, bash reads past the end of a line.
# - Once dd is killed, one last line is read from the terminal itself.
# - TMOUT is unset because bash would apply it to every read.
# - TERM is trapped because the terminal closes when this sh exits.
_BOOTSTRAP = (
    " unset HISTFILE; exec env -u TMOUT sh -c 'trap : TERM; "
    f"stty raw -echo -iexten || stty {_FALLBACK}; "
    'echo "<$0:$?>"; (trap "" TERM; exec 2>/dev/null; read -r sl_line _ </proc/self/stat; '
    "echo sl_dd=$sl_line; exec dd bs=64k) | "
    'while read -r sl_line; do eval "${sl_line##*$0}"; done; '
    """echo "<$0>"; read -r sl_line && eval "$sl_line"' """
)
# Control characters come last. If one ends the read early, the bytes after it cannot form a
# command.
_EVERY_BYTE = bytes(reversed(range(256)))
# If the terminal drops bytes, the padding fills dd's block so that dd does not wait forever.
_PROBE = b"dd bs=256 count=1 iflag=fullblock 2>/dev/null || echo no dd with iflag=fullblock\n"
_PROBE += _EVERY_BYTE + b" " * 256 + b"\n"
# Before 0.6, the dd of uutils drops the rest of a block after a short write, and counts only what
# it wrote. A script's frames would lose bytes unnoticed. The probe is too short to be harmed.
_REPORT_OLD_DD = (
    b"case $(dd --version 2>&1 </dev/null) in *dd?0.0.* | *uutils??oreutils??0.[0-5].*) "
    b'echo "<$0:dd>";; esac\n'
)
_RETYPE_SECONDS = 2
# The second setsid has to fork, which detaches the program so that it survives the terminal's
# removal. The substitution waits for it, and the sleep lets its last output reach the client.
_RUN_DIRECTLY = (
    'printf sandline 2>/dev/null >/proc/self/comm; exec 4>&1; echo "<$0>"; '
    "sl_line=$(setsid setsid {} 3>&1 >&4 4>&-); sleep 1\n"
)
_ECHO = re.compile(re.escape(_BOOTSTRAP) + "[0-9a-f]*")
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


async def run_script(terminal: Terminal, script: str, timeout: float) -> None:
    """Start `script` under `sh`, or raise `ConnectFailed` without having sent any of it."""
    async with _checked(terminal, timeout, _REPORT_OLD_DD):
        data = script.encode(errors="surrogateescape")
    await terminal.write(b'eval "$(dd bs=%d count=1 iflag=fullblock 2>/dev/null)"\n' % len(data))
    await terminal.write(data)


async def run_directly(terminal: Terminal, argv: Sequence[str], timeout: float) -> bytes:
    """Start `argv` with the raw terminal as its streams. Return the output that was read ahead."""
    async with _checked(terminal, timeout) as output:
        # Each step is confirmed, so that whatever read the last line cannot take part of the next.
        for line in ("kill -KILL $sl_dd\n", _RUN_DIRECTLY.format(shlex.join(argv))):
            output.text = b""
            await terminal.write(line.encode(errors="surrogateescape"))
            while (reply := f"<{output.token}>\n".encode()) not in output.text:
                await output.read_more()
    return output.text.partition(reply)[2]


@asynccontextmanager
async def _checked(
    terminal: Terminal, timeout: float, *checks: bytes
) -> AsyncIterator["_StartupOutput"]:
    output = _StartupOutput(terminal)
    try:
        async with asyncio.timeout(timeout):
            await _enter_raw_mode(output)
            for line in (*checks, _PROBE):
                await terminal.write(line)
            await _expect_every_byte(output)
            yield output
    except TimeoutError:
        raise output.failure(
            "the terminal's shell did not answer in time; it must be bash, zsh, dash or BusyBox, "
            "and its profile must finish (or raise connect_timeout)"
        ) from None


class _StartupOutput:
    def __init__(self, terminal: Terminal) -> None:
        self.terminal = terminal
        self.token = secrets.token_hex(4)
        self.text = b""

    async def read_more(self) -> None:
        chunk = await self.terminal.read()
        if not chunk:
            raise self.failure("the terminal closed while its shell started; check its profile")
        self.text = self.text[-4000:] + chunk

    def failure(self, problem: str) -> ConnectFailed:
        # Remove the echo of the typed line, which could push the profile's output out of the
        # excerpt.
        text = _ECHO.sub("", _ESCAPES.sub("", self.text.decode(errors="replace")))
        shown = " ".join(text.split())[-200:]
        return ConnectFailed(f"{problem}; it showed {shown!r}" if shown else problem)


async def _enter_raw_mode(output: _StartupOutput) -> None:
    token = output.token
    pattern = re.compile(rb"<%s:([0-9]+)>\r?\n" % token.encode())
    answer, timeout = None, _RETYPE_SECONDS
    # A profile may read or flush what was typed ahead of the prompt, so the line is repeated.
    while not answer:
        await output.terminal.write(f"{_BOOTSTRAP}{token}\n".encode())
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not (answer := pattern.search(output.text)):
                    await output.read_more()
        timeout *= 2
    if answer[1] != b"0":
        raise output.failure(
            "cannot put the terminal in raw mode: stty failed; install a full stty"
        )
    output.text = output.text[answer.end() :]


async def _expect_every_byte(output: _StartupOutput) -> None:
    while output.text != _EVERY_BYTE:
        if f"<{output.token}:dd>".encode() in output.text:
            raise ConnectFailed(
                "the sandbox cannot be used: its dd is from uutils before 0.6, which loses bytes; "
                "install Python for the Python launcher, or a newer dd, or GNU's"
            )
        if not _EVERY_BYTE.startswith(output.text):
            raise output.failure(
                "cannot put the terminal in raw mode: it still echoes or alters bytes; check "
                "its stty and dd, and that its profile starts no multiplexer"
            )
        await output.read_more()
