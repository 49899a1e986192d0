"""Many commands and many sandboxes at once, against sshd's default limits.

SOAK_CROWDS=full doubles their numbers.
"""

import asyncio
import os
import resource

import pytest

import sandline
from tests.soak import census

HANG_SECONDS = 800
COMMANDS, SANDBOXES = (1000, 200) if os.environ.get("SOAK_CROWDS") == "full" else (500, 100)
# The far side shares this machine's cores, with thousands of processes and whatever else runs.
PATIENT = {"connect_timeout": 300, "keepalive": 30, "lease": 300}


@pytest.fixture(autouse=True)
def _usual_descriptor_limit(server):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


async def _meet(box, number, everyone):
    """The command cannot end before all the others have started."""
    async with box.spawn(f'echo {number}; read word; echo "$word" >&2; exit {number % 256}') as p:
        assert await p.stdout.readline() == b"%d\n" % number
        await everyone.wait()
        await p.stdin.write(b"go %d\n" % number)
        assert await p.stderr.read() == b"go %d\n" % number
        assert await p.wait() == number % 256


async def _all_at_once(count, take_part):
    everyone = asyncio.Barrier(count)
    async with asyncio.timeout(HANG_SECONDS), asyncio.TaskGroup() as group:
        for number in range(count):
            group.create_task(take_part(number, everyone))


async def _assert_nothing_is_left(home, before):
    assert not await census.remains(lambda: census.processes_of(home), 60)
    assert not await census.remains(lambda: census.held_by_client() - before, 60)


async def test_many_commands_at_once_in_one_sandbox(server):
    before = census.held_by_client()
    async with sandline.connect(server.target("dash"), options=PATIENT) as box:
        await _all_at_once(COMMANDS, lambda number, everyone: _meet(box, number, everyone))
    await _assert_nothing_is_left(server.home("dash"), before)


async def test_many_sandboxes_connect_at_once_from_one_process(server):
    async def connect_and_meet(number, everyone):
        async with sandline.connect(server.target("dash"), options=PATIENT) as box:
            await _meet(box, number, everyone)

    before = census.held_by_client()
    await _all_at_once(SANDBOXES, connect_and_meet)
    await _assert_nothing_is_left(server.home("dash"), before)
