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


# The most that may be held, in MiB, is what fits when every window and buffer is full.
@pytest.mark.parametrize(
    ("name", "amount", "most"), [("ssh-dash", 10, 32), ("pty", 2, 14), ("daytona-v2", 2, 14)]
)
@pytest.mark.parametrize("stream", [_through_cat, _there_and_back])
async def test_memory_stays_flat(lanes, name, amount, most, stream):
    peaks = []
    async with lanes[name].open() as (box, _):
        for size in (amount * MIB, 10 * amount * MIB):
            tracemalloc.start()
            try:
                await stream(box, size, lanes[name].home)
                peaks.append(tracemalloc.get_traced_memory()[1] / MIB)
            finally:
                tracemalloc.stop()
    print(f"\n{name}: held {peaks[0]:.1f} MiB for {amount} MiB, {peaks[1]:.1f} for {10 * amount}")
    assert peaks[1] < most
