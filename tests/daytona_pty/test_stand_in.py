"""Each of the daemon's faults bites a client that uses the SDK's terminal as a pipe."""

import asyncio
from contextlib import asynccontextmanager

import daytona

from tests.support.processes import is_alive, until

FLOOD = b"stty raw -echo; head -c 8388608 /dev/zero; echo do''ne; echo >flooded\n"


@asynccontextmanager
async def naive_v0():
    seen = bytearray()
    async with daytona.AsyncDaytona() as client:
        sandbox = await client.v0.get("box")
        handle = await sandbox.process.create_pty_session("naive", on_data=seen.extend)
        await until(lambda: b"sandbox> " in seen)
        try:
            yield handle, seen
        finally:
            await handle.disconnect()


async def end_naive(service):
    async with daytona.AsyncDaytona() as client:
        await (await client.v0.get("box")).process.kill_pty_session("naive")
    await until(lambda: "naive" not in service.control("state")["terminals"])


async def test_login_noise_comes_first_and_a_large_message_ends_the_connection(service):
    async with naive_v0() as (handle, seen):
        assert b"Welcome" in seen
        await handle.send_input(b" " * (64 * 1024 + 1))
        assert (await handle.wait()).exit_code is None
    await end_naive(service)


async def test_a_slow_reader_is_dropped_with_no_error(service):
    async with naive_v0() as (handle, seen):
        service.control("stall")
        await handle.send_input(FLOOD)
        result = await handle.wait()
    assert (result.error, b"done" in seen) == (None, False)
    assert service.control("state")["overflows"] == 1
    await end_naive(service)


async def test_the_tail_is_lost_at_a_successful_exit(service):
    async with naive_v0() as (handle, seen):
        pid = service.control("state")["terminals"]["naive"]
        service.control("stall")
        await handle.send_input(b"echo the ta''il; exit 0\n")
        assert (await handle.wait()).exit_code == 0
    assert (b"the tail" in seen, is_alive(pid)) == (False, False)


async def test_the_log_evicts_what_a_slow_reader_has_yet_to_see(service):
    (service.home / "flooded").unlink(missing_ok=True)
    async with daytona.AsyncDaytona() as client, asyncio.timeout(60):
        terminal = await (await client.v2.get("box")).pty.attach()
        service.control("stall")
        await terminal.write(FLOOD)
        await until((service.home / "flooded").exists)
        service.control("stall", on=False)
        seen = b""
        while b"done" not in seen:
            seen += await terminal.read()
        await terminal.handle.delete()
    assert 0 < seen.count(0) < 8388608
