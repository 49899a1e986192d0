"""A process's stdin and stdout as the SDK's transport of messages."""

import asyncio
import json
import logging
from collections.abc import Callable
from typing import Any

from sandline import InvalidRequest, OutputLimitExceeded, Process, SandlineError, StdinClosed

logger = logging.getLogger("sandline.acp")

Json = dict[str, Any]


class Wire:
    def __init__(self, process: Process, limit: int, redact: Callable[[str], str]) -> None:
        self.error: SandlineError | None = None
        """Why the messages ended, unless the agent's exit did it. The SDK would not say."""
        self.stop_reason: object = None
        """The last that the agent sent, which the SDK refuses if it is new."""
        self._process = process
        self._limit = limit
        self._redact = redact

    async def send(self, message: Json) -> None:
        line = json.dumps(message, ensure_ascii=False).encode(errors="backslashreplace")
        if len(line) > self._limit:
            why = (
                f"a message of {len(line):,} bytes is past max_message ({self._limit:,}); raise it"
            )
            if "result" not in message:
                raise InvalidRequest(why)
            error = {"code": -32603, "message": why}  # or the agent would wait for ever
            line = json.dumps({"jsonrpc": "2.0", "id": message["id"], "error": error}).encode()
        try:
            await self._process.stdin.write(line + b"\n")
        except SandlineError as error:
            if not isinstance(error, StdinClosed):
                self.error = self.error or error
            raise ConnectionError(str(error)) from error

    async def receive(self) -> Json | None:
        try:
            while line := await self._process.stdout.readline(limit=self._limit):
                await asyncio.sleep(0)  # so that a flood is handled as it comes, and can be ended
                if message := self._parse(line):
                    if isinstance(result := message.get("result"), dict) and "stopReason" in result:
                        self.stop_reason = result["stopReason"]
                    return message
        except OutputLimitExceeded:
            why = f"the agent sent a message past max_message ({self._limit:,} bytes); raise it"
            self.error = OutputLimitExceeded(why)
        except SandlineError as error:
            self.error = error
        return None

    def _parse(self, line: bytes) -> Json | None:
        """The message in a line. Noise without a newline may be glued before it."""
        message, noise = None, line
        for start in dict.fromkeys([0, line.find(b'{"jsonrpc"'), line.find(b'{"')]):
            try:
                found = json.loads(line[start:]) if start >= 0 else None
            except (ValueError, RecursionError):
                continue
            if isinstance(found, dict) and found.get("jsonrpc") == "2.0":
                message, noise = found, line[:start]
                break
        if noise.strip():
            text = self._redact(noise[:4000].decode(errors="replace").strip())
            logger.warning("skipped noise on the agent's stdout: %r", text[:200])
        return message

    async def close(self) -> None:
        """The process belongs to whoever started it."""
