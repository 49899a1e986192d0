"""`relay.py PORT kill|leave PROGRAM...` runs a program, and relays its standard streams.

Before each chunk is passed on, it has to make a round trip to an echo server, through the
`FaultProxy` at PORT. So what the proxy does to that connection happens to the streams. Nothing that
comes from the connection reaches the program, which may be a root shell.

This is run by its path and imports only the standard library, since it starts once for each shell.
"""

import os
import select
import socket
import subprocess
import sys
import threading
from contextlib import suppress

_CHUNK = 1 << 16
_CUT = 255


class _Wire:
    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._sent = self._echoed = 0
        self._sending, self._echo = threading.Lock(), threading.Condition()
        self._socket.sendall(b"\0")
        if not self._socket.recv(1):  # the program must not start during an outage
            raise ConnectionError

    def cross(self, size: int) -> None:
        """Return once `size` bytes have come back. If the wire is cut or silent, never return."""
        with self._sending, suppress(OSError):
            self._sent = goal = self._sent + size
            self._socket.sendall(bytes(size))
        with self._echo:
            self._echo.wait_for(lambda: self._echoed >= goal)

    def listen_until_cut(self) -> None:
        with suppress(OSError):
            while echo := self._socket.recv(_CHUNK):
                with self._echo:
                    self._echoed += len(echo)
                    self._echo.notify_all()


def _copy(source: int, sink: int, wire: _Wire, is_input: bool) -> None:
    """Copy until either side closes, then close the other."""
    poll = select.poll()
    poll.register(source, select.POLLIN)
    poll.register(sink, 0)  # reports only that its reader has gone
    with suppress(OSError):
        while sink not in dict(poll.poll()) and (chunk := os.read(source, _CHUNK)):
            wire.cross(len(chunk) if is_input else 1)  # `cut_after` counts what the client sends
            while chunk:
                chunk = chunk[os.write(sink, chunk) :]
    wire.cross(1)
    os.close(source)
    os.close(sink)


def main(port: str, on_cut: str, *argv: str) -> None:
    if os.isatty(0):  # pipes would take the terminal away
        os.execvp(argv[0], argv)
    try:
        wire = _Wire(int(port))
    except OSError:
        print("the link is down", file=sys.stderr)
        sys.exit(_CUT)
    (its_input, stdin), (stdout, its_output), (stderr, its_errors) = os.pipe(), os.pipe(), os.pipe()
    program = subprocess.Popen(argv, stdin=its_input, stdout=its_output, stderr=its_errors)
    for descriptor in (its_input, its_output, its_errors):
        os.close(descriptor)

    def exit_when_cut() -> None:
        wire.listen_until_cut()
        if on_cut == "kill":
            with suppress(PermissionError):  # it has become another user
                program.kill()
        os._exit(_CUT)

    copies = [
        threading.Thread(target=_copy, args=(source, sink, wire, source == 0))
        for source, sink in ((0, stdin), (stdout, 1), (stderr, 2))
    ]
    for thread in (threading.Thread(target=exit_when_cut), *copies):
        thread.start()
    for thread in copies[1:]:
        thread.join()
    status = program.wait()
    os._exit(status if status >= 0 else 128 - status)


if __name__ == "__main__":
    main(*sys.argv[1:])
