"""A minimal HTTP proxy on loopback, for `_link`. It does not look inside TLS."""

import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

_CHUNK = 1 << 16


@contextmanager
def http_proxy() -> Iterator[int]:
    """Yield the proxy's port."""
    with _Server(("127.0.0.1", 0), _Tunnel) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = socket.SOMAXCONN


class _Tunnel(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    rbufsize = 0  # what follows the request's head must stay in the socket

    def handle(self) -> None:
        with suppress(OSError, ValueError):  # the client sees its connection close
            line = self.rfile.readline(_CHUNK)
            method, address, _ = line.decode().split()
            url = urlsplit(f"//{address}" if method == "CONNECT" else address)
            if not url.hostname:
                return
            with socket.create_connection((url.hostname, url.port or 80)) as server:
                server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if method == "CONNECT":
                    while self.rfile.readline(_CHUNK).strip():
                        pass
                    self.connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                else:  # plain HTTP, where a server must accept a whole URL in the request
                    server.sendall(line)
                back = threading.Thread(target=_copy, args=(server, self.connection), daemon=True)
                back.start()
                _copy(self.connection, server)
                back.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(_CHUNK):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)  # which ends the other direction too
