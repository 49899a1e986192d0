"""An HTTP server on the loopback interface that answers with a provider's sample replies."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from sandline.plugin import Sample


@contextmanager
def serving(script: list[Sample], streams: bool) -> Iterator[tuple[str, list[Any]]]:
    """Serve the replies in `script` in order, repeating the last one if more requests arrive.

    Yield the server's URL, and a list to which the server adds each decoded request.
    """
    requests: list[Any] = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            sample = script[min(len(requests), len(script)) - 1]
            text = "".join(map(_event, sample.stream or ())) if streams else json.dumps(sample.body)
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text.encode("ascii"))

        def log_message(self, *arguments: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def _event(chunk: Any) -> str:
    name = chunk.get("type") or chunk.get("event_type")
    return (f"event: {name}\n" if name else "") + f"data: {json.dumps(chunk)}\n\n"
