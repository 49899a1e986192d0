"""Links that answer nothing, answer slowly or break."""

import asyncio

import daytona
import pytest

import sandline
from sandline_daytona_pty._service import HAS_V2
from tests.support.daytona import endpoint
from tests.support.processes import until


async def test_connect_timeout_ends_an_opening_that_is_never_answered(service, api, monkeypatch):
    for module in ("_v0", "_service"):
        monkeypatch.setattr(f"sandline_daytona_pty.{module}.RELEASE_SECONDS", 0.1)
    swallowing, relays = False, []

    async def pump(reader, writer):
        try:
            while data := await reader.read(1 << 16):
                if not swallowing:
                    writer.write(data)
        finally:
            writer.close()

    async def relay(reader, writer):
        relays.append(asyncio.current_task())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", service.port)
        await asyncio.gather(
            pump(reader, far_writer), pump(far_reader, writer), return_exceptions=True
        )

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        with endpoint(server.sockets[0].getsockname()[1]):
            async with daytona.AsyncDaytona() as client:
                sandbox = await (getattr(client, api) if HAS_V2 else client).get("box")
                swallowing, options = True, {"sandbox": sandbox, "connect_timeout": 0.5}
                with pytest.raises(sandline.ConnectFailed, match="in time"):
                    # The limit on a request is 30 s or more.
                    async with asyncio.timeout(25), sandline.connect("daytona:", options=options):
                        pass
        await asyncio.gather(*relays)


async def test_closing_removes_the_terminals_that_a_cut_left_behind(service, api):
    with service.link() as link:
        async with sandline.connect(service.target(api)) as box:
            async with box.spawn(["cat"]) as process:
                first = service.control("state")["terminals"].keys()
                service.control("refuse", status=403, code="FORBIDDEN", method="DELETE")
                link.cut()
                with pytest.raises(sandline.ConnectionLost):
                    await process.wait()
            await box.run("true")
            assert first <= service.control("state")["terminals"].keys()
            service.control("relent")
    await until(lambda: not service.control("state")["terminals"], limit=30)
