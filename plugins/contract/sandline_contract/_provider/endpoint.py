"""An HTTP server on the loopback interface that records requests and answers from a script."""

import json
import socket
import struct
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal
from urllib.parse import parse_qsl, unquote

Ending = Literal["complete", "close", "reset"]
PATIENCE = 10
"""Seconds that the server waits at a `Gate`, in case the client can never open it."""


class Gate:
    """A place in a reply where the server waits until the test lets it go on."""

    def __init__(self) -> None:
        self.reached, self.opened = threading.Event(), threading.Event()
        self.gave_up = False

    def wait(self) -> None:
        self.reached.set()
        self.gave_up = not self.opened.wait(PATIENCE)


@dataclass(frozen=True)
class Reply:
    pieces: Sequence[bytes | Gate]
    content_type: str = "application/json"
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    ending: Ending = "complete"
    """With `close` and `reset`, the connection ends before HTTP says that the body has."""
    is_silent: bool = False
    """Whether to send nothing at all, not even the status."""
    before: Gate | None = None

    @property
    def data(self) -> bytes:
        return b"".join(piece for piece in self.pieces if isinstance(piece, bytes))


@dataclass(frozen=True)
class Request:
    path: str
    headers: dict[str, str]
    body: Any
    query: list[tuple[str, str]]


class Endpoint:
    def __init__(self) -> None:
        self.url = ""
        self.requests: list[Request] = []
        self.answer: Callable[[Request], Reply] = lambda request: Reply([], status=404)
        self.gates: list[Gate] = []

    def play(self, *script: Reply) -> None:
        """Forget earlier requests. Serve these replies in order, and then repeat the last one."""
        self.requests = []
        self.answer = lambda request: script[min(len(self.requests), len(script)) - 1]

    def gate(self) -> Gate:
        self.gates.append(Gate())
        return self.gates[-1]


@contextmanager
def serving() -> Iterator[Endpoint]:
    endpoint = Endpoint()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            headers = {
                name.lower(): ", ".join(self.headers.get_all(name, [])) for name in self.headers
            }
            target = self.requestline.split()[1]  # `self.path` hides a doubled first slash
            query = parse_qsl(target.partition("?")[2], keep_blank_values=True)
            request = Request(unquote(target), headers, _read_body(self), query)
            endpoint.requests.append(request)
            with suppress(ConnectionError):  # the client may give up first
                _send(self, endpoint.answer(request))
            self.close_connection = True

        def log_message(self, *arguments: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

        def shutdown_request(self, request: Any) -> None:
            request.close()  # the default shuts down first, which would precede a reset

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.002], daemon=True).start()
        endpoint.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield endpoint
        finally:
            for gate in endpoint.gates:
                gate.opened.set()
            server.shutdown()


def _read_body(handler: BaseHTTPRequestHandler) -> Any:
    data = handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
    while handler.headers.get("Transfer-Encoding") == "chunked":
        size = int(handler.rfile.readline(), 16)
        data += handler.rfile.read(size + 2)[:size]
        if not size:
            break
    try:
        return json.loads(data)
    except ValueError:
        return data.decode(errors="replace")


def _send(handler: BaseHTTPRequestHandler, reply: Reply) -> None:
    if reply.before:
        reply.before.wait()
    if not reply.is_silent:
        handler.send_response(reply.status)
        own = {"Content-Type": reply.content_type, "Transfer-Encoding": "chunked"}
        for name, value in {**own, "Connection": "close", **reply.headers}.items():
            handler.send_header(name, value)
        handler.end_headers()
    for piece in reply.pieces:
        if isinstance(piece, Gate):
            piece.wait()
        elif piece:
            handler.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
    if reply.ending == "complete":
        handler.wfile.write(b"0\r\n\r\n")
    elif reply.ending == "reset":
        handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
