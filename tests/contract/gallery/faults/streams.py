"""Faults in input and output."""

import asyncio
import re
from contextlib import suppress

import sandline
from sandline.plugin import Pipe, hookimpl
from tests.contract.gallery.honest import Process, Transport, breaks, source


@breaks("S1_large_input")
class CutsStdinShort(Process):
    room = 2 << 20

    async def write(self, data):
        await super().write(data[: self.room])
        self.room = max(self.room - len(data), 0)


@breaks("S2_no_input_and")
class EndsInputWithANewline(Process):
    async def close_stdin(self):
        with suppress(sandline.StdinClosed):
            await self.write(b"\n")
        await super().close_stdin()


@breaks("S3_input_held_by")
class RaisesOnUnreadInput(Process):
    async def write(self, data):
        try:
            await super().write(data)
        except sandline.StdinClosed:
            raise BrokenPipeError from None


@breaks("S4_output_outlasts_the")
class LosesTheTailAtExit(Process):
    def output(self, stream):
        behind = False

        async def read(size):
            nonlocal behind
            if behind and self.inner.returncode is not None:
                return b""
            chunk = await stream.read(min(size, 4096))
            behind = len(chunk) == 4096
            return chunk

        return source(read)


@breaks("S5_an_idle_reader")
class QueuesWithoutLimit(Process):
    def output(self, stream):
        queue = Pipe()

        async def fill():
            with suppress(sandline.SandlineError):
                async for chunk in stream:
                    queue.feed(chunk)
            queue.end()

        self.scope.callback(asyncio.create_task(fill()).cancel)
        return queue


@breaks("S6_long_lines_pass")
class UsesACanonicalTerminal(Transport):
    """Real, and as tidy as a terminal gets without raw mode. It cuts lines at 4,096 bytes."""

    def spawn(self, request):
        if request.argv != ("cat",):
            return super().spawn(request)
        tidy = "stty -echo -opost -isig -iexten -icrnl -ixon erase ^- kill ^- eof ^-; exec cat"
        return super().spawn(request, argv=tidy, terminal=(80, 24))


@breaks("S7_neither_stream_has")
class CapsOutputSilently(Process):
    caps = (1 << 20, 1 << 20)

    def output(self, stream):
        room = self.caps[stream is self.inner.stderr]

        async def read(size):
            nonlocal room
            while chunk := await stream.read(size):
                kept, room = chunk[:room], max(room - len(chunk), 0)
                if kept:
                    return kept
            return b""

        return source(read)


@breaks("S8_every_size_arrives")
class SwapsColumnsAndRows(Transport):
    def spawn(self, request):
        return super().spawn(request, terminal=request.terminal and request.terminal[::-1])


@breaks("S1_nothing_is_masked")
class MasksKeys(Process):
    def output(self, stream):
        async def read(size):
            return re.sub(rb"sk-\w{20,}", b"sk-***", await stream.read(size))

        return source(read)


@breaks("S7_gigabytes")
class CapsStdoutAt256MiB(CapsOutputSilently):
    caps = (256 << 20, 1 << 60)


@breaks("S7_neither")
class CapsStderrAt16MiB(CapsOutputSilently):
    caps = (1 << 60, 16 << 20)


@breaks("S4_forwarding")
class ReadsAhead(Transport):
    @hookimpl
    async def sandline_forward_stream(self, request):
        moved, chunk = 0, await request.source.read(1 << 16)
        while chunk:
            ahead, _ = await asyncio.gather(request.source.read(1 << 16), request.sink(chunk))
            moved, chunk = moved + len(chunk), ahead
        return moved
