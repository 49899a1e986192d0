"""A process's stdin and stdout as the SDK's transport of messages."""

import asyncio
import json
import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from acp import schema
from pydantic import ValidationError

from sandline import (
    IntegrityError,
    InvalidRequest,
    OutputLimitExceeded,
    Process,
    SandlineError,
    StdinClosed,
)

logger = logging.getLogger("sandline.acp")

Json = dict[str, Any]


class Wire:
    def __init__(self, process: Process, limit: int, redact: Callable[[str], str]) -> None:
        self.error: SandlineError | None = None
        """Why the messages ended, unless the agent's exit did it. The SDK would not say."""
        self.stop_reason: object = None
        """The last that the agent sent, which the SDK refuses if it is new."""
        self._arrived: deque[Json] = deque()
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
            while not self._arrived:
                if not (line := await self._process.stdout.readline(limit=self._limit)):
                    return None
                await asyncio.sleep(0)  # so that a flood is handled as it comes, and can be ended
                self._arrived += filter(self._is_understood, self._messages_in(line))
        except OutputLimitExceeded:
            why = f"the agent sent a message past max_message ({self._limit:,} bytes); raise it"
            self.error = OutputLimitExceeded(why)
            return None
        except SandlineError as error:
            self.error = error
            return None
        message = self._arrived.popleft()
        if isinstance(result := message.get("result"), dict) and "stopReason" in result:
            self.stop_reason = result["stopReason"]
        return message

    def _messages_in(self, line: bytes) -> Iterator[Json]:
        """Noise without a newline may be glued before or after a message."""
        rest = line.decode(errors="replace")
        while '"jsonrpc"' in rest:
            for start in sorted({rest.find('{"'), rest.find('{"jsonrpc"'), rest.find("{")} - {-1}):
                with suppress(ValueError, RecursionError):
                    message, end = json.JSONDecoder().raw_decode(rest, start)
                    if message.get("jsonrpc") == "2.0":
                        break
            else:
                if not line.endswith(b"\n"):
                    break  # it died within its last message, which its exit will explain
                raise IntegrityError(f"the agent sent a damaged message: {self._shown(rest)}")
            self._skip(rest[:start])
            yield message
            rest = rest[end:]
        self._skip(rest)

    def _is_understood(self, message: Json) -> bool:
        """For an update that it does not know, the SDK would log a traceback that quotes it."""
        if message.get("method") == "session/update":
            try:
                schema.SessionNotification.model_validate(message.get("params"))
            except ValidationError:
                logger.warning(
                    "skipped an unknown update: %s", self._shown(str(message.get("params")))
                )
                return False
        return True

    def _skip(self, noise: str) -> None:
        if noise.strip():
            logger.warning("skipped noise on the agent's stdout: %s", self._shown(noise))

    def _shown(self, text: str) -> str:
        return repr(self._redact(text[:4000]).strip()[:200])

    async def close(self) -> None:
        """The process belongs to whoever started it."""
