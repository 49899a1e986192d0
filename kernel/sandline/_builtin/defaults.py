"""The default implementations of the stream and process hooks."""

import asyncio

from sandline._core.errors import Unsupported
from sandline._core.hookspecs import hookimpl, sandline_forward_stream
from sandline._core.requests import (
    CHUNK,
    EndRequest,
    ForwardRequest,
    WaitRequest,
)
from sandline._core.tasks import together
from sandline._sandbox.process_table import ProcessTable


class Defaults:
    def __init__(self, processes: ProcessTable) -> None:
        self._processes = processes

    @hookimpl(trylast=True)
    async def sandline_forward_stream(self, request: ForwardRequest) -> int:
        moved = turns = 0
        while chunk := await request.source.read(CHUNK):
            await request.sink(chunk)
            moved += len(chunk)
            turns += 1
            if turns % 16 == 0:
                await asyncio.sleep(0)  # yield to the loop, in case neither end ever blocks
        return moved

    @hookimpl(trylast=True)
    async def sandline_wait(self, request: WaitRequest) -> int:
        async def discard(chunk: bytes) -> None: ...

        drains = [ForwardRequest(source=source, sink=discard) for source in request.unread]
        await together(*(self._processes.hooks.call(sandline_forward_stream, d) for d in drains))
        return await request.wait_status()

    @hookimpl(trylast=True)
    async def sandline_end_processes(self, request: EndRequest) -> None:
        name = self._processes.hooks.name
        raise Unsupported(f"this {name} sandbox cannot kill background processes; close it instead")
