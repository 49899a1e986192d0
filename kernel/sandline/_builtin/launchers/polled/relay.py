"""The calls that relay.sh answers. Each gives a checked result, or raises `ConnectionLost`."""

import base64
import hashlib
import re
import secrets
import shlex
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from sandline._builtin.scripts import script
from sandline._core.errors import ConnectFailed, ConnectionLost

Run = Callable[[str], Awaitable[str | bytes]]

_FRAMING = 200
"""Room for the nonces, numbers and hash around the data of a command or a reply."""
_PIPE_SIZE = 1 << 20
_MAX_ARGUMENT = 128_000  # Linux allows 128 KiB, and the service may add to a command
# The script travels as base64, so that the command is one line. Without base64, say so.
_UNPACK = (
    'command -v base64 >/dev/null || { printf "%s[lacks base64]%s" "$2" "$2"; exit; }; '
    's=$(printf %s "$0" | base64 -d); exec sh -c "$s" "$s" "$@"'
)
_PROBLEMS = {
    "gone": "the process that holds the connection in the sandbox has been killed",
    "damaged": "the service altered a command",
    "repeated": "the service ran a command twice at once",
}


@dataclass(frozen=True, kw_only=True)
class Service:
    run: Run
    max_command: int
    max_output: int
    max_wait: float

    @property
    def output_size(self) -> int:
        """Base64 puts 57 bytes on a line of 76 characters, which a terminal ends with two more."""
        return min((self.max_output - _FRAMING) // 78 * 57, _PIPE_SIZE)


class Relay:
    """One program in the sandbox, whose pipes stay open between calls."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._command = ""
        self._sent = self._received = 0

    @property
    def input_size(self) -> int:
        """The most that `send` takes."""
        longest = min(self._service.max_command, _MAX_ARGUMENT)
        return (longest - len(self._command) - _FRAMING) // 4 * 3

    async def start(self, lease: float) -> None:
        text = base64.b64encode(script("launchers/polled/relay.sh").encode()).decode()
        name = f".sandline-{secrets.token_hex(8)}"
        command = shlex.join(["sh", "-c", _UNPACK, text])
        try:
            word, rest = await self._call(command, "start", name, self._service.output_size, lease)
        except ConnectionLost as error:
            raise ConnectFailed(
                f"{error}; check that it is reachable, that it takes a command of "
                f"{len(command) + _FRAMING} characters, and that the plugin returns stdout"
            ) from error
        if word == "lacks":
            raise ConnectFailed(f"the sandbox has no `{rest}`; install coreutils and util-linux")
        if word != "ok" or not rest.endswith(name):
            raise ConnectFailed(
                "cannot keep files and FIFOs in the sandbox's /dev/shm, TMPDIR or /tmp; "
                "make one of them writable"
            )
        self._command = shlex.join(["sh", f"{rest}/relay"])

    async def check_service(self) -> None:
        """Make the largest call that will be needed. If that fails, find out why."""
        service, padding = self._service, self.input_size // 3 * 4 + _FRAMING // 2
        with suppress(ConnectionLost):
            return await self._probe(service.output_size, padding)
        advice = "the service must keep background processes and files from one call to the next"
        try:
            await self._probe(1, 1)
            advice = f"if the service limits output, lower max_output ({service.max_output})"
            await self._probe(service.output_size, 1)
            advice = f"if the service limits commands, lower max_command ({service.max_command})"
            await self._probe(1, padding)
        except ConnectionLost as error:
            raise ConnectFailed(f"{error}; {advice}") from error

    async def send(self, data: bytes) -> bool:
        """Write to the program's stdin. Return False if the program has closed it."""
        self._sent += 1
        text = base64.b64encode(data)
        digest = hashlib.sha256(text).hexdigest()
        word, _ = await self._call(self._command, "send", self._sent, digest, text.decode())
        return word == "ok"

    async def receive(self) -> bytes | None:
        """Return some output, `b""` at its end, or None if there was none for `max_wait`."""
        number, seconds = self._received + 1, self._service.max_wait
        word, rest = await self._call(self._command, "receive", number, seconds)
        if word == "idle":
            return None
        self._received = number
        return _decode(rest)

    async def stop(self) -> None:
        if self._command:
            await self._call(self._command, "stop")

    async def _probe(self, size: int, padding: int) -> None:
        _decode((await self._call(self._command, "probe", size, ".".rjust(padding, "x")))[1])

    async def _call(self, command: str, operation: str, *arguments: object) -> tuple[str, str]:
        """Return the reply's first word and the rest. Whatever surrounds the reply is ignored."""
        nonce = secrets.token_hex(6)
        words = (f"{each:g}" if isinstance(each, float) else str(each) for each in arguments)
        try:
            output = await self._service.run(" ".join([command, operation, nonce, *words]))
        except ConnectFailed:
            raise
        except Exception as error:
            # The error may quote the command, and so the data.
            said = re.sub(r"[\w+/=]{64,}", "...", str(error))[:200]
            raise ConnectionLost(f"the service failed ({type(error).__name__}: {said})") from error
        text = output.decode(errors="replace") if isinstance(output, bytes) else output
        if not (found := re.search(rf"{nonce}\[(\w+) ?(.*?)\]{nonce}", text, re.DOTALL)):
            if nonce + "[" in text or "]" + nonce in text:
                raise ConnectionLost("the service cut a reply short")
            raise ConnectionLost(f"the service returned {text[-100:]!r} in place of a reply")
        if found[1] in _PROBLEMS:
            raise ConnectionLost(_PROBLEMS[found[1]])
        return found[1], found[2]


def _decode(reply: str) -> bytes:
    digest, _, text = reply.partition("-")
    with suppress(ValueError):
        data = base64.b64decode(text)
        if hashlib.sha256(data).hexdigest() == digest.strip():
            return data
    raise ConnectionLost("the service altered a reply")
