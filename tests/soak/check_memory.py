"""Streaming holds no more memory for ten times the bytes."""

import tracemalloc

import pytest

from sandline.plugin import together

MIB = 1 << 20


async def _through_cat(box, size, home):
    async def send():
        for _ in range(size // MIB):
            await process.stdin.write(bytes(MIB))
        await process.stdin.close()

    async def receive():
        assert sum([len(chunk) async for chunk in process.stdout]) == size

    async with box.spawn(["cat"]) as process:
        await together(send(), receive())


async def _there_and_back(box, size, home):
    with (home / "file").open("wb") as file:
        file.truncate(size)
    await box.upload(home / "file", home / "copy")
    assert (await box.download(home / "copy", home / "back")).size == size


@pytest.mark.parametrize("name", ["ssh-dash", "pty", "daytona-v2"])
@pytest.mark.parametrize("stream", [_through_cat, _there_and_back])
async def test_memory_stays_flat(lanes, name, stream):
    peaks = []
    async with lanes[name].open() as (box, _):
        for size in (6 * MIB, 60 * MIB):
            tracemalloc.start()
            try:
                await stream(box, size, lanes[name].home)
                peaks.append(tracemalloc.get_traced_memory()[1] / MIB)
            finally:
                tracemalloc.stop()
    print(f"\n{name}: {peaks[0]:.1f} MiB at most for 6 MiB, and {peaks[1]:.1f} MiB for 60 MiB")
    assert peaks[1] < 24  # the windows and buffers, when all of them are full
