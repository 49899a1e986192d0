"""Carries the SDK's JSON-RPC messages over the agent process's stdin and stdout."""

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


class StdioTransport:
    def __init__(self, process: Process, limit: int, redact: Callable[[str], str]) -> None:
        self.error: SandlineError | None = None
        """Why the transport failed, which the SDK does not report. None if the agent exited."""
        self.turn_result: Json = {}
        """The latest prompt's result. Kept here because the SDK rejects unknown stop reasons."""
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
            error = {"code": -32603, "message": why}  # without a reply, the agent would hang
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
                await asyncio.sleep(0)  # let handlers and cancellation run during a flood
                self._arrived += filter(self._is_understood, self._messages_in(line))
        except OutputLimitExceeded:
            why = f"the agent's message exceeds max_message ({self._limit:,} bytes); increase it"
            self.error = OutputLimitExceeded(why)
            return None
        except SandlineError as error:
            self.error = error
            return None
        message = self._arrived.popleft()
        if isinstance(result := message.get("result"), dict) and "stopReason" in result:
            self.turn_result = result
        return message

    def _messages_in(self, line: bytes) -> Iterator[Json]:
        """Yield the JSON-RPC messages in a line, skipping other output before or after them."""
        text, done = line.decode(errors="replace"), 0
        while text.find('"jsonrpc"', done) >= 0:
            for opening in ("{", '{"', '{"jsonrpc"'):
                if (start := text.find(opening, done)) >= 0:
                    with suppress(ValueError, RecursionError):
                        message, end = json.JSONDecoder().raw_decode(text, start)
                        if message.get("jsonrpc") == "2.0":
                            break
            else:
                if not line.endswith(b"\n"):
                    break  # the agent died mid-message, and its exit is reported instead
                damaged = self._excerpt(text[done:])
                raise IntegrityError(f"the agent sent a damaged message: {damaged}")
            self._skip(text[done:start])
            yield message
            done = end
        self._skip(text[done:])

    def _is_understood(self, message: Json) -> bool:
        """False for a notification that the SDK does not know, and would log a traceback for."""
        method = str(message.get("method", ""))
        if method == "session/update":
            try:
                schema.SessionNotification.model_validate(message.get("params"))
            except ValidationError:
                logger.warning(
                    "skipped an unknown update: %s", self._excerpt(str(message.get("params")))
                )
                return False
        elif method and "id" not in message and not method.startswith(("_", "$/")):
            logger.debug("skipped the notification %s", self._excerpt(method))
            return False
        return True

    def _skip(self, text: str) -> None:
        if text.strip():
            logger.warning("skipped agent output that is not JSON-RPC: %s", self._excerpt(text))

    def _excerpt(self, text: str) -> str:
        return repr(self._redact(text[:4000]).strip()[:200])

    async def close(self) -> None:
        """Do nothing: the code that started the process also terminates it."""
