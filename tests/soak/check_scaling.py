"""Timings, which need a quiet machine and so are no part of the short form."""

import asyncio
import itertools
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

import pytest

from tests.soak import census

MIB = 1 << 20
_REPEATS = 5
_IDLE_SECONDS = 30


@pytest.fixture(params=["ssh-dash", "pty", "daytona-v2"])
def lane(request, lanes):
    return lanes[request.param]


def commands(box, count, directory):
    async def work():
        for _ in range(count):
            await box.run(["true"], check=True)

    return work()


def bytes_through_cat(box, size, directory):
    return box.run(["cat"], input=bytes(size), check=True)


def bytes_written(box, size, directory):
    return box.write_file(directory / "file", bytes(size))


def bytes_read(box, size, directory):
    (directory / "file").write_bytes(bytes(size))
    return box.read_file(directory / "file")


def _tree(directory, count):
    for number in range(count):
        path = directory / "from" / str(number // 50) / str(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(random.randbytes(1000))
    return directory / "from", directory / "to"


def files_uploaded(box, count, directory):
    return box.upload(*_tree(directory, count))


def files_downloaded(box, count, directory):
    return box.download(*_tree(directory, count))


@pytest.mark.parametrize(
    ("prepare", "amount"),
    [
        (commands, 30),
        (bytes_through_cat, 4 * MIB),
        (bytes_written, 4 * MIB),
        (bytes_read, 4 * MIB),
        (files_uploaded, 300),
        (files_downloaded, 300),
    ],
)
async def test_ten_times_the_work_takes_at_most_twelve_times_as_long(lane, prepare, amount):
    seconds = {amount: [], 10 * amount: []}
    async with lane.open() as (box, _):
        await box.run("true")
        for _, (size, samples) in itertools.product(range(_REPEATS), seconds.items()):
            with tempfile.TemporaryDirectory(dir=lane.home) as directory:
                os.chmod(directory, 0o777)
                work, began = prepare(box, size, Path(directory)), time.perf_counter()
                await work
                samples.append(time.perf_counter() - began)
    small, large = map(statistics.median, seconds.values())
    print(f"\n{lane.name}, {prepare.__name__}: {small:.3f} s, {large:.3f} s, {large / small:.1f}x")
    assert large <= 12 * small


async def test_an_idle_sandbox_uses_under_one_percent_of_a_core(lane):
    """The client's share includes the test's proxy."""

    def used():
        return time.process_time(), census.cpu_seconds(census.processes_of(lane.home))

    async with lane.open() as (box, _):
        await asyncio.gather(*(box.run("sleep 9999 &") for _ in range(4)))
        await asyncio.sleep(8)  # the shells that the children hold are retired
        before = used()
        await asyncio.sleep(_IDLE_SECONDS)
        client, far = ((b - a) / _IDLE_SECONDS for a, b in zip(before, used(), strict=True))
    print(f"\n{lane.name}, idle: client {client:.2%} of a core, far side {far:.2%}")
    assert max(client, far) < 0.01
