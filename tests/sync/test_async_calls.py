"""Async code on a sandbox from `sandline.sync`."""

import asyncio
import os

import pytest

import sandline.sync


@pytest.fixture
def box(tmp_path):
    with sandline.sync.connect("local", directory=tmp_path) as box:
        yield box


async def test_results_and_errors_come_back_from_either_call(box):
    async def nested(_):
        return await box.acall(lambda inner: inner.run("echo hi"))

    assert box.call(nested).stdout == (await box.acall(nested)).stdout == b"hi\n"
    with pytest.raises(sandline.CommandFailed):
        await box.acall(lambda inner: inner.run("false", check=True))


async def test_a_cancelled_call_returns_once_its_command_is_gone(box, tmp_path):
    os.mkfifo(tmp_path / "pid")
    call = asyncio.create_task(box.acall(lambda inner: inner.run("echo $$ >pid; exec sleep 600")))
    pid = int(await asyncio.to_thread((tmp_path / "pid").read_text))
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
