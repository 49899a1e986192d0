"""The sh launcher's helper processes, when commands kill, stop or starve them."""

import asyncio

import pytest

import sandline
from tests.pressure.support import Container, bounded
from tests.pressure.test_process_limit import STORM
from tests.support.processes import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(120)]

# The worker's children that are shells: its monitor, then the feeder of the input.
KILL_FEEDER = "kill -9 $(pgrep -P $PPID -x sh | grep -vx $$ | tail -n 1)"
KILL_TIMERS = "pkill -9 -f '^sleep [0-9][.]'"


@pytest.fixture
def launcher():
    return "sh"


async def test_a_killed_feeder_is_not_the_end_of_the_input(debian):
    async with debian().connect() as box:
        with pytest.raises(sandline.ConnectionLost, match="was killed"):
            async with box.spawn(f"{KILL_FEEDER}; cat") as process:
                await bounded(process.wait_status())


async def test_a_command_that_blocks_on_a_killed_relay_raises(debian):
    async with debian().connect(keepalive=1) as box:
        with pytest.raises(sandline.ConnectionLost, match="was killed"):
            await bounded(box.run("pkill -9 cat; head -c 200000 /dev/zero"))


@pytest.mark.parametrize("stop", ["pkill -STOP cat", "kill -STOP $PPID"])
async def test_stopped_helpers_are_resumed(debian, stop):
    async with debian().connect(keepalive=1) as box:
        assert (await bounded(box.run(f"{stop}; echo done"))).stdout == b"done\n"


@pytest.mark.parametrize("harm", ["rm /bin/sleep", f"while :; do {KILL_TIMERS}; done"])
async def test_a_timeout_needs_no_sleep(debian, harm):
    wait = "tail -f /dev/null"
    async with debian().connect() as box:
        assert (await box.run(f"{KILL_TIMERS}; timeout 0.5 {wait}", timeout=30)).returncode == 124
        with pytest.raises(sandline.CommandTimeout):
            await bounded(box.run(f"{harm}; {wait}", timeout=1))


async def test_a_removed_setsid_is_not_the_commands_status(debian):
    async with debian().connect() as box:
        await box.run("rm /bin/setsid", check=True)
        with pytest.raises(sandline.SandlineError):
            await bounded(box.run("true"))


async def test_a_removed_shell_is_not_a_missing_file(debian):
    container = debian()
    async with container.connect() as box:
        await container.settled()
        await box.run("rm /bin/sh", check=True)
        with pytest.raises(sandline.SandlineError) as caught:
            await bounded(box.read_file("/etc/group"))
    assert not isinstance(caught.value, FileNotFoundError)


async def test_a_kill_that_is_itself_killed_raises(debian):
    # On TERM, this kills the supervisor's shells that are newer than itself. One of them sent it.
    shells = "$(grep -lz =supervisor$ /proc/[0-9]*/environ | cut -d/ -f3 | sort -n)"
    kill = f"for p in {shells}; do [ $p -lt $$ ] || kill -9 $p; done"
    script = f"trap '{kill}' TERM; echo; while :; do sleep 90 & wait; done"
    container = debian()
    async with container.connect(keepalive=1) as box, box.spawn(script) as process:
        await process.stdout.readline()
        with pytest.raises(sandline.SandlineError, match="may still be running"):
            await bounded(process.terminate())
        await box.run("rm /bin/sort", check=True)  # disarms the trap
        await box.end_processes()
        assert container.sleepers() == 0


async def test_busybox_ends_a_fork_storm(docker):
    with docker.container("--pids-limit=100") as name:
        container = Container(docker, name, "sh")
        async with container.connect() as box:
            await container.leave_free(70)
            # The limit may fall at any point of the storm, so nothing after it needs a process.
            call = asyncio.create_task(box.run(f"sleep 90 & ({STORM}); wait", timeout=4))
            await until(lambda: container.sleepers() > 50)
            container.set_limit(1)
            with pytest.raises(sandline.CommandTimeout):
                await bounded(call)
            assert container.sleepers() == 0
