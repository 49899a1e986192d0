import asyncio
import json

import pytest

import sandline
from sandline._sandbox import run
from tests.support.processes import is_alive


@pytest.fixture
async def box():
    async with sandline.connect() as opened:
        yield opened


async def test_a_spawned_command_that_times_out_is_ended_and_leaving_raises(box):
    with pytest.raises(sandline.CommandTimeout, match=r"0\.05 s") as caught:
        async with box.spawn("sleep 300 & echo $!; wait", timeout=0.05) as process:
            output = await process.stdout.read()
    assert caught.value.result.returncode == 143
    assert not output or not is_alive(output)


async def test_the_timeout_is_reported_rather_than_its_symptom(box):
    with pytest.raises(sandline.CommandTimeout) as caught:
        async with box.spawn("sleep 300", timeout=0.05) as process:
            json.loads(await process.stdout.readline())
    assert isinstance(caught.value.__context__, json.JSONDecodeError)


async def test_a_spawned_command_that_exits_or_is_left_in_time_has_not_timed_out(box):
    async with box.spawn("exit 3", timeout=300) as process:
        assert await process.wait() == 3
    async with box.spawn("sleep 600", timeout=300) as process:
        pass
    assert process.returncode == 143


async def test_the_last_output_is_awaited_for_as_long_as_it_keeps_coming():
    work = asyncio.get_running_loop().create_future()
    counts = [1, 2, 2, 3, 3, 4, 4, 4]
    with pytest.raises(sandline.ConnectionLost, match="never arrived"):
        await run._last_output(work, lambda: counts.pop(0), patience=0.001)
    assert counts == []
