"""A stdin that can be cancelled. The SDK's own would hold up a signal until the next line came."""

import asyncio
import threading
from concurrent.futures import Future

import anyio


class Stdin(anyio.AsyncFile[str]):
    def __init__(self) -> None:
        # Not sys.stdin: Python can abort at exit if a thread is still reading that.
        super().__init__(open(0, encoding="utf-8", errors="replace", closefd=False))  # noqa: SIM115

    async def readline(self, size: int = -1) -> str:
        line = Future[str]()
        line.set_running_or_notify_cancel()

        def read() -> None:
            try:
                line.set_result(self.wrapped.readline(size))
            except OSError:  # a socket whose client has died
                line.set_result("")

        threading.Thread(target=read, daemon=True).start()  # Python waits for a pool's threads
        return await asyncio.wrap_future(line)
