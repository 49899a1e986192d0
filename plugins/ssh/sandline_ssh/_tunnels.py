"""Sockets that reach a host indirectly: through another sandbox, a ProxyCommand or a forward."""

import asyncio
import os
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from sandline import ConnectFailed, Process, Sandbox, SandlineError
from sandline.plugin import cancel, together, uninterrupted

_RELAY = """
command -v nc >/dev/null && exec nc -- "$1" "$2"
command -v bash >/dev/null || { echo "it has neither nc nor bash" >&2; exit 1; }
exec bash --norc -c 'exec 3<>"/dev/tcp/$1/$2" || exit; cat <&0 >&3 & cat <&3; kill $!' - "$@"
"""


@asynccontextmanager
async def socket_through(via: Sandbox, host: str, port: int) -> AsyncIterator[socket.socket]:
    """Yield a local socket that a relay process in the sandbox `via` connects to `host`."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setblocking(False)
        async with via.spawn(["sh", "-c", _RELAY, "sh", host, str(port)]) as relay:
            answered = asyncio.Event()
            pump = asyncio.create_task(_pump(relay, ours, answered))
            try:
                yield theirs
            except ConnectionError as error:
                if answered.is_set():  # so it was the server that hung up
                    raise
                await relay.terminate()
                stderr = (await relay.stderr.read()).decode(errors="replace").strip()
                raise ConnectFailed(
                    f"the via sandbox cannot reach {host}:{port} ({stderr or error!s}); "
                    "check the address as that sandbox sees it"
                ) from error
            finally:
                await cancel(pump)


@asynccontextmanager
async def socket_to_command(command: str) -> AsyncIterator[socket.socket]:
    """Run a ProxyCommand as ssh does: in a shell, with its stderr left for the user to see."""
    its_end, our_end = socket.socketpair()
    shell = os.environ.get("SHELL") or "/bin/sh"
    with our_end:
        with its_end:
            stdio = its_end.fileno()
            process = await asyncio.create_subprocess_exec(
                shell, "-c", f"exec {command}", stdin=stdio, stdout=stdio, start_new_session=True
            )
        try:
            yield our_end
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            await uninterrupted(process.wait())


@asynccontextmanager
async def socket_to_address(address: str, timeout: float) -> AsyncIterator[socket.socket]:
    host, _, port = address.rpartition(":")
    place = (host.strip("[]"), int(port))
    with await asyncio.to_thread(socket.create_connection, place, timeout) as connected:
        yield connected


async def _pump(relay: Process, ours: socket.socket, answered: asyncio.Event) -> None:
    loop = asyncio.get_running_loop()

    async def send() -> None:
        while data := await loop.sock_recv(ours, 1 << 18):
            await relay.stdin.write(data)

    async def deliver(data: bytes) -> None:
        answered.set()
        await loop.sock_sendall(ours, data)

    async def receive() -> None:
        await relay.stdout.forward(deliver)
        raise EOFError

    # Nothing is raised here: shutting the socket down makes the client report a lost connection.
    with suppress(EOFError, OSError, SandlineError):
        await together(send(), receive())
    with suppress(OSError):
        ours.shutdown(socket.SHUT_RDWR)
