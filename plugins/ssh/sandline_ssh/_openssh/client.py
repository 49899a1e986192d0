"""Opens each shell with an `ssh` process of its own."""

import asyncio
import os
import re
import secrets
import shlex
import socket
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import sandline
from sandline import ConnectFailed, Unsupported
from sandline.plugin import ConnectRequest, Shell, ShellRequest, cancel, open_local_shell
from sandline_ssh._config.ask_ssh import config_arguments
from sandline_ssh._config.host import find_ssh
from sandline_ssh._login import Login
from sandline_ssh._openssh.command import environment, ssh_command
from sandline_ssh._openssh.last_words import WithoutLastWords
from sandline_ssh._options import SshOptions

_LOGINS_AT_ONCE = 8  # under sshd's default MaxStartups
_HUNG_UP = re.compile(
    r"kex_exchange_identification|banner exchange.*(pipe|reset)|Connection (closed|reset) by"
)
_FIXES = {
    "HAS CHANGED": "its host key has changed, so it may be an impostor",
    "host key is known": "if its host key is right, connect once with host_keys=accept-new",
    "bad permissions": "make the key file private, with chmod 600",
    "Permission denied": "it refused the login, so check the user and the key; if the key is "
    "locked: ssh-add it; if a second factor is needed: log in once to start your ControlMaster",
}
# A ProxyCommand that hands ssh the socket that we hand to it.
_PASS_SOCKET = (
    "import socket as s, sys; c = s.socket(s.AF_UNIX); c.connect(sys.argv[1]); "
    "s.send_fds(s.socket(fileno=1), [b'x'], s.recv_fds(c, 1, 1)[1])"
)


class OpenSSH:
    def __init__(self, request: ConnectRequest[SshOptions]) -> None:
        if not (ssh := find_ssh()):
            raise Unsupported(
                "client=openssh needs `ssh` on the PATH; install OpenSSH, or leave the option out"
            )
        self._ssh = ssh
        self._request = request
        self._logins = asyncio.Semaphore(_LOGINS_AT_ONCE)

    @asynccontextmanager
    async def open_shell(self, request: ShellRequest) -> AsyncIterator[Shell]:
        async with AsyncExitStack() as stack:
            async with self._logins:
                login = await Login.prepare(self._request)
                attempt = partial(self._attempt, login, request)
                shell = await stack.enter_async_context(login.attempts(login.route[-1], attempt))
            yield shell if request.is_framed else WithoutLastWords(shell)

    async def _attempt(self, login: Login, request: ShellRequest, stack: AsyncExitStack) -> Shell:
        # ssh gives no sign of a successful login, so the far side prints one.
        mark = secrets.token_hex(8)
        remote = f"printf {mark} && exec {shlex.join(request.argv)}"
        async with AsyncExitStack() as until_logged_in:
            config = until_logged_in.enter_context(config_arguments(self._request.options))
            passer = None
            if detour := login.detour():
                connected = await stack.enter_async_context(detour)
                passer = await until_logged_in.enter_async_context(_offered(connected))
            flags = ["-tt" if request.terminal else "-T"]
            argv = [*ssh_command(login, [self._ssh, *config], flags, passer), remote]
            shell = await _start(argv, environment(login), request.terminal, stack)
            output = b""
            while byte := await shell.stdout.read(1):
                if (output := output[-2000:] + byte).endswith(mark.encode()):
                    return shell
        said = (output + await shell.stderr.read(4000)).decode(errors="replace")
        raise _failure(login, said)


async def _start(
    argv: list[str], env: dict[str, str], terminal: tuple[int, int] | None, stack: AsyncExitStack
) -> Shell:
    if not terminal:
        return await stack.enter_async_context(open_local_shell(argv, env=os.environ | env))
    # ssh takes the size and the resizes from a terminal on this side.
    if sys.platform != "linux":
        raise Unsupported(
            "with client=openssh and the sh launcher, a terminal needs a Linux client; "
            "give the server Python 3.8 or later"
        )
    here = await stack.enter_async_context(sandline.connect("local"))
    return await stack.enter_async_context(here.spawn(argv, env=env, terminal=terminal))


@asynccontextmanager
async def _offered(connected: socket.socket) -> AsyncIterator[str]:
    """Yield a ProxyCommand that gives ssh this socket. ssh closes any that it inherits."""
    with tempfile.TemporaryDirectory() as directory, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := f"{directory}/socket")
        listener.listen()
        listener.setblocking(False)

        async def hand_over() -> None:
            with (await asyncio.get_running_loop().sock_accept(listener))[0] as asker:
                socket.send_fds(asker, [b"x"], [connected.fileno()])

        handing = asyncio.create_task(hand_over())
        try:
            yield shlex.join([sys.executable, "-ISc", _PASS_SOCKET, path])
        finally:
            await cancel(handing)


def _failure(login: Login, said: str) -> Exception:
    line = " ".join(re.sub("@@+|no such identity.*", "", said).split())[-400:]
    # A jump host that refuses us also looks like a hang-up, after its own message.
    if _HUNG_UP.match(line):
        return ConnectionResetError(line)
    fix = next(
        (fix for words, fix in _FIXES.items() if words in said), "try the same with `ssh -v`"
    )
    config = login.route[-1]
    return ConnectFailed(f"ssh could not log in to {config} as {config.user!r} ({line!r}); {fix}")
