"""A scripted Gemini endpoint on loopback. It refuses the histories that Gemini refuses.

    with Endpoint(calls(shell={"command": "ls"}), says("Done.")) as endpoint:
        ...  # point GOOGLE_GEMINI_BASE_URL, or the base_url option, at endpoint.url

A reply is a body, a list of stream chunks, a `Raw`, or a function from the request to one of those.
"""

import base64
import json
import re
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "scripted-key-5f3a9c71"
SIGNATURE = base64.b64encode(b"signed\xfb\xff\xbf by the script").decode()
USAGE = {"promptTokenCount": 1000, "candidatesTokenCount": 100, "totalTokenCount": 1100}
# Settings that keep the real Gemini CLI from reaching anything else.
OFFLINE = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "tools": {"useRipgrep": False},
    "security": {"auth": {"selectedType": "gemini-api-key"}},
}
_ROUTE = re.compile(r"/v1\w*/(interactions|.*models/[^/:]+:(\w+))(\?.*)?")


def reply(parts, finish="STOP", usage=USAGE, **candidate):
    content = {"content": {"role": "model", "parts": parts}} if parts else {}
    body = {"candidates": [{**content, "finishReason": finish, **candidate}]}
    return body | ({"usageMetadata": usage} if usage else {})


def says(text, finish="STOP", **more):
    return reply([{"text": text}], finish, **more)


def calls(*pairs, finish="STOP", **named):
    """Calls as (name, arguments) or name=arguments. As in Gemini, only the first is signed."""
    parts = [{"functionCall": {"name": n, "args": args}} for n, args in (*pairs, *named.items())]
    parts[0]["thoughtSignature"] = SIGNATURE
    return reply(parts, finish)


@dataclass
class Raw:
    body: bytes = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    cut: bool = False
    """Close the connection before the promised end of the body."""
    hang: bool = False
    """Send nothing until the endpoint closes."""
    pause: tuple[int, threading.Event] | None = None
    """Send this many bytes, and the rest only if the event is set in time."""


def failure(status, message="It failed", retry_delay=None, headers=None):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": retry_delay}]
    error = {"code": status, "message": message, "details": details if retry_delay else []}
    return Raw(json.dumps({"error": error}).encode(), status, headers or {})


def events(chunks):
    return b"".join(b"data: %s\r\n\r\n" % json.dumps(chunk).encode() for chunk in chunks)


@dataclass
class Request:
    path: str
    headers: dict
    body: dict

    @property
    def results(self):
        """The function responses in the last content."""
        parts = self.body["contents"][-1]["parts"]
        return [p["functionResponse"]["response"] for p in parts if "functionResponse" in p]


class Endpoint:
    def __init__(self, *script):
        self.script = deque(script)
        self.requests = []
        self.refusals = []
        self.asked = threading.Event()
        self.closing = threading.Event()
        self._signatures = {b"skip_thought_signature_validator"}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.endpoint = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": self.url}
        self.options = {"api_key": KEY, "base_url": self.url, "vertex": False}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def answer(self, request):
        route = _ROUTE.fullmatch(request.path)
        if route and route[2] == "countTokens":
            return Raw(b'{"totalTokens": 1000}')
        self.requests.append(request)
        self.asked.set()
        if not route:
            return self._refuse(f"No such method: {request.path}", 404)
        if request.headers.get("x-goog-api-key") != KEY:
            return self._refuse(f"API key not valid: {request.headers.get('x-goog-api-key')}")
        check = self._check_steps if route[1] == "interactions" else self._check_contents
        if fault := check(request.body):
            return self._refuse(fault)
        if not self.script:
            return self._refuse("The script has no more replies")
        answer = self.script.popleft()
        answer = answer(request) if callable(answer) else answer
        if not isinstance(answer, Raw):
            if route[2] == "streamGenerateContent" or request.body.get("stream"):
                stream = events(answer if isinstance(answer, list) else [answer])
                answer = Raw(stream, headers={"Content-Type": "text/event-stream"})
            else:
                answer = Raw(json.dumps(answer).encode())
        text = answer.body.decode(errors="replace")  # it may be compressed
        for signature in re.findall(r'(?i)signature": ?"([^"]+)"', text):
            self._signatures.add(_canonical(signature))
        return answer

    def _refuse(self, why, status=400):
        self.refusals.append(why)
        return failure(status, why)

    def _is_signed(self, signature):
        return bool(signature) and _canonical(signature) in self._signatures

    def _check_contents(self, body):
        owed = []
        for content in body.get("contents") or [{}]:
            parts = content.get("parts")
            if not parts or not all(part and part != {"text": ""} for part in parts):
                return "contents.parts must not be empty"
            answered = [p["functionResponse"]["name"] for p in parts if "functionResponse" in p]
            if answered != owed:
                return f"The function responses {answered} do not match the calls {owed}"
            made = [part for part in parts if "functionCall" in part]
            if made and not self._is_signed(made[0].get("thoughtSignature")):
                return "Function call is missing a valid thought_signature"
            owed = [part["functionCall"]["name"] for part in made]
        return f"The calls {owed} have no function responses" if owed else None

    def _check_steps(self, body):
        owed = []
        for step in body["input"]:
            if step["type"] == "thought" and not self._is_signed(step.get("signature")):
                return "Thought is missing a valid signature"
            if step["type"] == "function_call":
                owed.append(step["id"])
            elif step["type"] == "function_result":
                if step["call_id"] not in owed:
                    return f"The result {step['call_id']} answers no call"
                owed.remove(step["call_id"])
            elif owed:
                break
        return f"The calls {owed} have no results" if owed else None


def _canonical(signature):
    """Both base64 alphabets stand for the same bytes."""
    standard = signature.replace("-", "+").replace("_", "/")
    return signature.encode() if signature.startswith("skip_") else standard.rstrip("=").encode()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        endpoint = self.server.endpoint
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer = endpoint.answer(Request(self.path, headers, body))
        if answer.hang:
            endpoint.closing.wait()
            return
        self.send_response(answer.status)
        length = len(answer.body) + answer.cut
        sent = {"Content-Type": "application/json", "Content-Length": length, **answer.headers}
        for name, value in sent.items():
            self.send_header(name, value)
        self.end_headers()
        first, proceed = answer.pause or (len(answer.body), None)
        self.wfile.write(answer.body[:first])
        if proceed and proceed.wait(10):
            self.wfile.write(answer.body[first:])

    def log_message(self, *arguments):
        pass
