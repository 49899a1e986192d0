"""Docker's client sends a terminal's size once, and only afterwards listens for changes."""

import asyncio
from contextlib import asynccontextmanager, suppress
from urllib.parse import quote

import pytest

import sandline
from tests.support.containers import IMAGE

pytestmark = pytest.mark.slow

SCRIPT = 'read x; echo read; until [ "$(stty size)" = "50 132" ]; do sleep 0.05; done; exit 6'


@asynccontextmanager
async def holding_resizes(docker, released):
    """Yield a socket for the daemon, which lets no resize through until `released` is set."""
    held = asyncio.Event()

    async def relay(reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                if b"/resize?" in data:
                    held.set()
                    await released.wait()
                writer.write(data)
            writer.write_eof()

    async def serve(reader, writer):
        answers, requests = await asyncio.open_unix_connection(docker.directory / "socket")
        try:
            await asyncio.gather(relay(reader, requests), relay(answers, writer))
        finally:
            writer.close()
            requests.close()

    async with await asyncio.start_unix_server(serve, path := docker.directory / "holding"):
        yield f"unix://{path}", held


@pytest.mark.parametrize("launcher", ["sh", "python"])
async def test_a_resize_just_after_the_start_arrives(docker, launcher):
    async with holding_resizes(docker, released := asyncio.Event()) as (address, held):
        engine = quote(f"{docker.command[-1]} --host={address}")
        async with (
            sandline.connect(f"docker:?image={IMAGE}&engine={engine}&launcher={launcher}") as box,
            box.spawn(
                f"stty -echo; echo ready; {SCRIPT}", terminal=(80, 24), timeout=20
            ) as process,
        ):
            assert await process.stdout.readline() == b"ready\r\n"
            if launcher == "sh":  # the Python launcher has terminals of its own
                await held.wait()
            await process.resize(132, 50)
            await process.stdin.write(b"\n")  # which follows the resize
            assert await process.stdout.readline() == b"read\r\n"
            released.set()
            assert await process.wait() == 6
