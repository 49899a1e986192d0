"""Many edits, many cuts and many bytes, checked on the disk rather than through the transport."""

import hashlib
import os
import random
import subprocess
import sys

import pytest

import sandline
from tests.support.contract import counts
from tests.support.processes import until

pytestmark = pytest.mark.slow


@counts(24, 300)
async def test_edits_of_1_byte_to_8_mib_are_exact(server, count):
    chance, path = random.Random(1), server.home() / "edited"
    async with sandline.connect(server.target()) as box:
        for edit in range(count):
            content = chance.randbytes(round(2 ** (23 * edit / (count - 1))))
            path.write_bytes(content) if path.exists() else await box.write_file(path, content)
            edited = bytearray(await box.read_file("edited"))
            at = chance.randrange(len(content))
            edited[at] ^= 0xFF
            receipt = await box.write_file("edited", edited)
            expected = content[:at] + bytes([content[at] ^ 0xFF]) + content[at + 1 :]
            exact = path.read_bytes() == expected
            assert exact, f"edit {edit}"
            assert receipt.sha256 == hashlib.sha256(expected).hexdigest()


@counts(10, 50)
async def test_cuts_tear_no_file_and_fake_no_success(server, proxy, count):
    chance, directory = random.Random(2), server.home() / "cuts"
    old, new = chance.randbytes(1 << 20), chance.randbytes(3 << 20)
    async with sandline.connect(server.target(port=proxy.port)) as box:
        for _ in range(count):
            await box.write_file("cuts/f", old)
            proxy.cut_after(chance.randrange(len(new)))
            with pytest.raises(sandline.ConnectionLost):
                await box.write_file("cuts/f", new)
            await box.run("true")
            await until(lambda: os.listdir(directory) == ["f"])
            whole = (directory / "f").read_bytes() == old
            assert whole


def _measure(program, target):
    # Through a shell that forks, or the child would inherit this process's peak as its own.
    command = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-c", program, target]
    return [int(word) for word in subprocess.check_output(command).split()]


_STREAM = """
import asyncio, resource, sys, sandline
async def main():
    async with sandline.connect(sys.argv[1]) as box:
        await box.run("true")
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        async with box.spawn(["wc", "-c"]) as process:
            for _ in range({size} >> 20):
                await process.stdin.write(bytes(1 << 20))
            await process.stdin.close()
            sent = int(await process.stdout.read())
        async with box.spawn(["head", "-c", "{size}", "/dev/zero"]) as process:
            received = sum([len(chunk) async for chunk in process.stdout])
        print(sent, received, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
asyncio.run(main())
"""


@counts(256, 1024)
@pytest.mark.parametrize("transport", ["local", "ssh"])
def test_many_mib_each_way_take_under_32(server, transport, count):
    target = "local" if transport == "local" else server.target()
    sent, received, growth_kib = _measure(_STREAM.format(size=count << 20), target)
    print(f"{transport}: memory grew by {growth_kib / 1024:.1f} MiB")
    assert (sent, received) == (count << 20, count << 20)
    assert growth_kib < 32 << 10


_READ_SLOWLY = """
import asyncio, resource, sys, sandline
async def main():
    async with sandline.connect(sys.argv[1]) as box, box.spawn(["cat", "/dev/zero"]) as process:
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for _ in range(60):
            await process.stdout.read(1 << 20)
            await asyncio.sleep(0.05)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
asyncio.run(main())
"""


def test_a_reader_that_keeps_pausing_builds_no_backlog(server):
    assert _measure(_READ_SLOWLY, server.target())[0] < 32 << 10
