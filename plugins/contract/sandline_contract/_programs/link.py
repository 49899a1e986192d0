"""The suite's end of relay.py."""

import socket
import socketserver
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sandline_contract._proxy import FaultProxy
from sandline_contract._subject import LinkControl


@contextmanager
def program_link(*, kill: bool = False) -> Iterator[tuple[list[str], LinkControl]]:
    """Yield words to put before a program on this machine, and a `LinkControl` for its streams.

    A cut closes the program's stdin, stdout and stderr. With `kill` it also kills the program,
    which suits one that is only the sandbox's client. A program on a terminal is left alone.
    """
    with _EchoServer(("127.0.0.1", 0), _Echo) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            with FaultProxy(server.server_address[1]) as proxy:
                relay = [sys.executable, "-I", "-S", str(Path(__file__).with_name("relay.py"))]
                yield [*relay, str(proxy.port), "kill" if kill else "leave"], proxy
        finally:
            server.shutdown()


class _EchoServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = socket.SOMAXCONN


class _Echo(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(OSError):
            while data := self.connection.recv(1 << 16):
                self.connection.sendall(data)
