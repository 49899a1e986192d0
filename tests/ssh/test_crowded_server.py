"""Past MaxStartups, sshd hangs up on newcomers. They try again until connect_timeout."""

import asyncio
import time
from contextlib import ExitStack, asynccontextmanager

import asyncssh
import pytest

import sandline
from tests.support import sshd


@asynccontextmanager
async def crowd(port):
    """Yield a login that never finishes, which fills a server that allows only one."""
    greeting = b""
    while not greeting.startswith(b"SSH-"):  # the probe that found the server up may still count
        with ExitStack() as stack:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            stack.callback(writer.close)
            if (greeting := await reader.readline()).startswith(b"SSH-"):
                yield writer


@pytest.fixture(scope="module")
def narrow():
    with sshd.openssh("MaxStartups 1") as server:
        yield server


async def test_connecting_gives_up_only_when_its_time_is_over(narrow):
    async with crowd(narrow.port):
        started = time.monotonic()
        with pytest.raises(sandline.ConnectFailed, match="raise connect_timeout"):
            async with sandline.connect(narrow.target("dash"), options={"connect_timeout": 4}):
                pass
        assert time.monotonic() - started >= 3.9


@pytest.mark.parametrize("via", [None, "local"])
async def test_it_gets_in_once_there_is_room(narrow, monkeypatch, via):
    attempts, connect = 0, asyncssh.connect

    def counted(*arguments, **settings):
        nonlocal attempts
        if (attempts := attempts + 1) == 3:
            other.close()
        return connect(*arguments, **settings)

    monkeypatch.setattr(asyncssh, "connect", counted)
    async with crowd(narrow.port) as other, sandline.connect(narrow.target("dash"), via=via) as box:
        await box.run("true", check=True)
    assert attempts >= 3
