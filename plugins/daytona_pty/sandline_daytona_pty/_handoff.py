"""From an interactive shell's prompt to a script on a terminal that is known to be exact.

One short line is typed. It replaces the shell with `sh`, makes the terminal raw and then runs the
lines that follow. The first of those sends back every byte value. Nothing touches the disk.
"""

import asyncio
import re
import secrets
from contextlib import suppress

from sandline import ConnectFailed
from sandline_daytona_pty._terminal import Terminal

_FALLBACK = (
    "-echo -icanon min 1 time 0 -isig -iexten -ixon -ixoff -icrnl -inlcr -igncr -istrip -opost"
)
# The answer is put together on the far side, so the line's own echo cannot pass for it.
# The line ends with the token, so a second copy of it is run as an empty command.
# Input goes through a pipe because on a terminal, bash reads past the end of a line.
# With TMOUT, bash would time out every read. TERM is caught, as the terminal ends with this sh.
_TYPED = (
    " unset HISTFILE; exec env -u TMOUT sh -c 'trap : TERM; "
    f"stty raw -echo -iexten || stty {_FALLBACK}; "
    'echo "<$0:$?>"; (trap "" TERM; exec dd bs=64k 2>/dev/null) | '
    """while read -r sl_line; do eval "${sl_line##*$0}"; done' """
)
# Control characters come last, so if one ends the read early, nothing that follows is a command.
_EVERY_BYTE = bytes(reversed(range(256)))
# The padding makes up for swallowed bytes, which would otherwise leave dd waiting.
_PROBE = b"dd bs=256 count=1 iflag=fullblock 2>/dev/null || echo no dd with iflag=fullblock\n"
_PROBE += _EVERY_BYTE + b" " * 256 + b"\n"
_RETYPE_SECONDS = 2
_ECHO = re.compile(re.escape(_TYPED) + "[0-9a-f]*")
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


async def hand_off(terminal: Terminal, script: str, timeout: float) -> None:
    """Start `script` under `sh`, or raise `ConnectFailed` without having sent any of it."""
    screen = _Screen(terminal)
    try:
        async with asyncio.timeout(timeout):
            await _go_raw(screen)
            await _confirm(screen)
    except TimeoutError:
        raise screen.failure(
            "the terminal's shell did not answer in time; it must be bash, zsh, dash or BusyBox, "
            "with a profile that ends (or raise connect_timeout)"
        ) from None
    data = script.encode(errors="surrogateescape")
    await terminal.write(b'eval "$(dd bs=%d count=1 iflag=fullblock 2>/dev/null)"\n' % len(data))
    await terminal.write(data)


class _Screen:
    def __init__(self, terminal: Terminal) -> None:
        self.terminal = terminal
        self.text = b""

    async def read_more(self) -> None:
        chunk = await self.terminal.read()
        if not chunk:
            raise self.failure("the terminal closed while its shell started; check its profile")
        self.text = self.text[-4000:] + chunk

    def failure(self, problem: str) -> ConnectFailed:
        # The echo of our own line may come last, and would crowd out what the profile said.
        text = _ECHO.sub("", _ESCAPES.sub("", self.text.decode(errors="replace")))
        shown = " ".join(text.split())[-200:]
        return ConnectFailed(f"{problem}; it showed {shown!r}" if shown else problem)


async def _go_raw(screen: _Screen) -> None:
    token = secrets.token_hex(4)
    pattern = re.compile(rb"<%s:([0-9]+)>\r?\n" % token.encode())
    answer, patience = None, _RETYPE_SECONDS
    # A profile may read or flush what was typed ahead of the prompt, so the line is repeated.
    while not answer:
        await screen.terminal.write(f"{_TYPED}{token}\n".encode())
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while not (answer := pattern.search(screen.text)):
                    await screen.read_more()
        patience *= 2
    if answer[1] != b"0":
        raise screen.failure("the terminal cannot be made exact: stty failed; install a full one")
    screen.text = screen.text[answer.end() :]


async def _confirm(screen: _Screen) -> None:
    await screen.terminal.write(_PROBE)
    while screen.text != _EVERY_BYTE:
        if not _EVERY_BYTE.startswith(screen.text):
            raise screen.failure(
                "the terminal cannot be made exact: it echoes or alters bytes in raw mode; check "
                "its stty and dd, and that its profile starts no multiplexer"
            )
        await screen.read_more()
