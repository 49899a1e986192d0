"""Commands that kill, stop or remove what they can, each in a container of its own."""

import asyncio
from contextlib import suppress

import pytest

import sandline
from tests.pressure.support import bounded
from tests.support.processes import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(120)]

DAEMON = "su - nobody -s /bin/sh -c 'setsid sleep 90 >/dev/null 2>&1 &'"


@pytest.mark.parametrize("ending", ["end_processes", "closing"])
async def test_processes_end_after_the_tools_were_removed(debian, ending):
    container = debian()
    async with container.connect() as box:
        await box.run("setsid sleep 90 >/dev/null 2>&1 &", check=True)
        await until(container.sleepers)
        await box.run("rm /bin/sed /bin/grep", check=True)
        if ending == "end_processes":
            await bounded(box.end_processes())
            assert container.sleepers() == 0
    assert container.sleepers() == 0


async def test_killing_every_cat_harms_no_later_command(debian, launcher):
    async with debian().connect(keepalive=1) as box:
        await asyncio.gather(*(box.run("sleep 0.5") for _ in range(3)))
        # Under sh, a cat carries this command's own output.
        with suppress(*[sandline.ConnectionLost] * (launcher == "sh")):
            assert (await bounded(box.run("pkill -9 cat; echo done"))).stdout == b"done\n"
        result = await bounded(box.run("head -c 200000 /dev/zero", timeout=5))
        assert (result.returncode, len(result.stdout)) == (0, 200_000)


async def test_stopping_every_process_costs_only_that_call(debian):
    container = debian()
    async with container.connect(keepalive=0.5, connect_timeout=10) as box:
        await box.run("sleep 90 >/dev/null 2>&1 &", check=True)
        # Docker itself hangs if one of its execs is stopped while starting, so let them finish.
        await asyncio.gather(*(box.run("sleep 0.5") for _ in range(2)))
        await container.settled()
        with suppress(sandline.SandlineError):
            result = await bounded(box.run("kill -STOP -1; echo done", timeout=5))
            assert result.stdout == b"done\n"
        assert (await bounded(box.run("echo next"))).stdout == b"next\n"
    assert container.sleepers() == 0
    await until(lambda: not container.leftovers(), 20)


@pytest.mark.parametrize("ending", ["timeout", "closing"])
async def test_a_daemon_started_through_a_login_shell_ends(debian, ending):
    container = debian()
    async with container.connect() as box:
        if ending == "timeout":
            call = asyncio.create_task(box.run(f"{DAEMON}; sleep 91", timeout=2))
            await until(container.sleepers, 20)
            with pytest.raises(sandline.CommandTimeout):
                await bounded(call)
            assert container.sleepers() == 0
        else:
            await box.run(DAEMON, check=True)
            await until(container.sleepers, 20)
    assert container.sleepers() == 0
