"""The commands that an agent asks its client to run."""

import asyncio
from contextlib import AbstractAsyncContextManager

from acp import schema

from sandline import Process
from sandline.plugin import Outcome, cancel, together

MAX_OUTPUT = 16 << 20


class Terminal:
    """An ACP terminal: runs a command, merges stdout and stderr, and keeps the latest output."""

    def __init__(self, spawn: AbstractAsyncContextManager[Process], limit: int | None) -> None:
        self.process = Outcome[Process]()
        self.status = Outcome[int]()
        self._limit = MAX_OUTPUT if limit is None else min(limit, MAX_OUTPUT)
        self._output = bytearray()
        self._truncated = False
        self._code: int | None = None
        self._task = asyncio.create_task(self._run(spawn))

    async def _run(self, spawn: AbstractAsyncContextManager[Process]) -> None:
        try:
            async with spawn as process:
                self.process.set(process)
                await process.stdin.close()
                await together(
                    *(out.forward(self._keep) for out in (process.stdout, process.stderr))
                )
                self._code = await process.wait_status()
                self.status.set(self._code)
        except Exception as error:
            self.process.fail(error)
            self.status.fail(error)

    async def _keep(self, chunk: bytes) -> None:
        self._output += chunk
        if (excess := len(self._output) - self._limit) > 0:
            while excess < len(self._output) and self._output[excess] & 0xC0 == 0x80:
                excess += 1  # do not split a UTF-8 character
            del self._output[:excess]
            self._truncated = True

    def output(self) -> schema.TerminalOutputResponse:
        if self.status.error:
            raise self.status.error
        exited = None if self._code is None else schema.TerminalExitStatus(exit_code=self._code)
        return schema.TerminalOutputResponse(
            output=self._output.decode(errors="replace"),
            truncated=self._truncated,
            exit_status=exited,
        )

    def transcript(self) -> tuple[str, int | None]:
        """The output so far, and the exit status if there is one yet."""
        return self._output.decode(errors="replace"), self._code

    async def release(self) -> None:
        await cancel(self._task)
        self.status.fail(ValueError("the terminal was released before its command exited"))
