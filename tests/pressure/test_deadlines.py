"""Timeouts while the client is blocked, or the link is slow or silent."""

import asyncio
import os
import time
from contextlib import suppress

import pytest

import sandline
from sandline_contract import FaultProxy
from tests.pressure.support import HANG_SECONDS, SLOW_LINK, bounded, connect
from tests.support.processes import is_alive, until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(180)]


@pytest.fixture
def target(server, tmp_path):
    return lambda port=None: server.target("root-dash", port=port, path=tmp_path)


@pytest.fixture
def slow_target(server, target):
    with FaultProxy(server.port, rate=SLOW_LINK) as proxy:
        yield target(proxy.port)


@pytest.fixture
def patience(launcher):
    return 15 if launcher == "python" else HANG_SECONDS


async def pid_in(path):
    await until(lambda: path.exists() and path.read_text())
    return int(path.read_text())


async def test_an_overrun_is_ended_while_the_event_loop_is_blocked(target, launcher, tmp_path):
    async with connect(target(), launcher) as box:
        call = asyncio.create_task(box.run("echo $$ >pid; sleep 4; : >late", timeout=1))
        pid = await pid_in(tmp_path / "pid")
        while is_alive(pid):
            time.sleep(0.02)
        with pytest.raises(sandline.CommandTimeout):
            await bounded(call)
    assert not (tmp_path / "late").exists()


async def test_time_lost_to_a_blocked_event_loop_does_not_count(target, launcher, tmp_path):
    script = """echo $$ >pid; until [ -e go ]; do sleep 0.02; done
    head -c 20000000 /dev/zero; sleep 0.5"""
    async with connect(target(), launcher) as box:
        call = asyncio.create_task(box.run(script, timeout=7, max_output=20_000_000))
        await pid_in(tmp_path / "pid")
        (tmp_path / "go").touch()
        time.sleep(8)  # the timeout passing is the event
        result = await bounded(call)
    assert (result.returncode, len(result.stdout)) == (0, 20_000_000)


async def test_input_on_a_slow_link_delays_no_timeout(slow_target, launcher, patience, tmp_path):
    script = "exec 3<&0; cat <&3 >/dev/null & sleep 8; : >late"
    async with connect(slow_target, launcher) as box:
        with pytest.raises(sandline.CommandTimeout):
            await bounded(box.run(script, input=os.urandom(8_000_000), timeout=2), patience)
    assert not (tmp_path / "late").exists()


async def test_output_on_a_slow_link_delays_no_timeout(slow_target, launcher, patience, tmp_path):
    script = "head -c 8000000 /dev/urandom & sleep 8; : >late"
    if launcher == "sh":  # its report waits behind SSH's window of 4 MiB, which takes 34 s
        patience += 15
    async with connect(slow_target, launcher) as box:
        with pytest.raises(sandline.CommandTimeout):
            await bounded(box.run(script, timeout=2), patience)
    assert not (tmp_path / "late").exists()


async def test_a_silent_link_delays_no_timeout(target, proxy, launcher, tmp_path):
    # With the default keepalive, the sh launcher would notice the silence after 20 s.
    options = {} if launcher == "python" else {"keepalive": 2}
    async with connect(target(proxy.port), launcher, **options) as box:
        script = "echo $$ >pid; sleep 5; : >late; sleep 90"
        call = asyncio.create_task(box.run(script, timeout=2))
        pid = await pid_in(tmp_path / "pid")
        proxy.silence()
        with pytest.raises((sandline.ConnectionLost, sandline.CommandTimeout)):
            await bounded(call, 12 if launcher == "python" else HANG_SECONDS)
        assert not is_alive(pid)
    assert not (tmp_path / "late").exists()


async def test_short_commands_pass_an_upload_on_a_slow_link(
    slow_target, launcher, patience, tmp_path
):
    (tmp_path / "large").write_bytes(os.urandom(16_000_000))
    async with connect(slow_target, launcher) as box:
        upload = asyncio.create_task(box.upload(tmp_path / "large", "copy"))
        try:
            await until(lambda: any(tmp_path.glob(".sandline-*")))
            calls = asyncio.gather(*(box.run(["echo", word]) for word in "abc"))
            results = await bounded(calls, patience)
            assert [result.stdout for result in results] == [b"a\n", b"b\n", b"c\n"]
            assert not upload.done()
        finally:
            upload.cancel()
            with suppress(asyncio.CancelledError):
                await upload
