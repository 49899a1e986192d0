"""Faults in disposable sandboxes, snapshots and ports."""

import asyncio
from contextlib import asynccontextmanager, suppress

from sandline.plugin import hookimpl
from tests.contract.gallery.honest import Transport, breaks


@breaks("N1_bytes")
class TakesAHalfCloseForAClose(Transport):
    @hookimpl
    @asynccontextmanager
    async def sandline_forward_local(self, request):
        async def copy(reader, writer):
            with suppress(ConnectionError):
                while data := await reader.read(1 << 16):
                    writer.write(data)
                    await writer.drain()
            writer.close()

        async def carry(reader, writer):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

        async with self.box.forward_local(request.destination) as port:
            server = await asyncio.start_server(carry, "127.0.0.1")
            try:
                yield server.sockets[0].getsockname()[1]
            finally:
                server.close()


@breaks("D1_sandboxes")
class ClaimsToBeDisposable(Transport):
    def __init__(self, box):
        super().__init__(box)
        self.capabilities |= {"disposable"}


@breaks("D2_no_later")
class TakesItselfForASnapshot(Transport):
    def __init__(self, box):
        super().__init__(box)
        self.capabilities |= {"snapshot"}

    @hookimpl
    @asynccontextmanager
    async def sandline_snapshot(self, request):
        yield "local"


@breaks("D1_a_private_root")
class ClaimsAPrivateRoot(Transport):
    def __init__(self, box):
        super().__init__(box)
        self.capabilities |= {"private_root"}
