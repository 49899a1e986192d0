"""Many edits and many bytes through `serve`, checked on the disk rather than through it."""

import os
import random
import re
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

import sandline
from sandline_contract import FaultProxy
from tests.support.contract import counts
from tests.support.processes import until
from tests.support.programs import need
from tests.support.seccomp import write_filter
from tests.support.serve import run, serve_command, started, succeed

pytestmark = pytest.mark.slow


@pytest.fixture
def bridge(work, keys, tmp_path):
    need("bwrap")
    seccomp = write_filter(tmp_path / "filter", deny=("ptrace", "mount", "unshare", "mknodat"))
    with serve_command(f"namespace:{work}?seccomp={seccomp}", keys) as running:
        yield running


@asynccontextmanager
async def by_sandline(served):
    async with sandline.connect(served.target()) as box:
        yield lambda: box.read_file("f"), lambda data: box.write_file("f", data)


@asynccontextmanager
async def by_stock_ssh(served):
    def shared(command, data=b""):
        return succeed(served.ssh(command, flags=["-S", "control"]), data, cwd=served.keys)

    async with started(served.ssh(flags=["-S", "control", "-M", "-N"]), cwd=served.keys):
        await until((served.keys / "control").exists)
        yield lambda: shared("cat f"), lambda data: shared("cat >f", data)


@asynccontextmanager
async def by_sftp(served):
    async with served.connect() as client, client.start_sftp_client() as sftp:

        async def read():
            async with sftp.open("f", "rb") as file:
                return await file.read()

        async def write(data):
            async with sftp.open("f", "wb") as file:
                await file.write(data)

        yield read, write


@pytest.mark.parametrize("route", [by_sandline, by_stock_ssh, by_sftp])
@counts(13, 300)
async def test_large_edits_under_a_seccomp_filter_are_exact(bridge, work, route, count):
    served, _ = bridge
    assert b"Operation not permitted" in (await run(served.ssh("mkfifo pipe"))).stderr
    chance, mismatches, total = random.Random(1), [], 0
    async with route(served) as (read, write):
        for edit in range(count):
            content = chance.randbytes(round(2 ** (16 + 6 * edit / (count - 1))))  # 64 KiB to 4 MiB
            (work / "f").write_bytes(content)
            at = chance.randrange(len(content))
            fetched = await read()
            await write(fetched[:at] + b"edited" + fetched[at:])
            if (work / "f").read_bytes() != content[:at] + b"edited" + content[at:]:
                mismatches.append(edit)
            total += len(content)
    print(f"{route.__name__}: {count} edits, {total >> 20} MiB, {len(mismatches)} mismatches")
    assert not mismatches


async def test_cut_writes_tear_no_file_and_leave_no_temporary_one(bridge, work):
    served, _ = bridge
    chance = random.Random(2)
    old, new = chance.randbytes(1 << 20), chance.randbytes(3 << 20)
    with FaultProxy(served.port) as proxy:
        async with sandline.connect(served.target(proxy.port)) as box:
            await box.write_file("f", old)
            for _ in range(5):
                proxy.cut_after(chance.randrange(len(new)))
                with pytest.raises(sandline.ConnectionLost):
                    await box.write_file("f", new)
                await until(lambda: os.listdir(work) == ["f"])
                whole = await box.read_file("f") == old
                assert whole


async def test_the_server_streams_in_constant_memory(bridge):
    served, process = bridge

    def peak_mib():
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) >> 10

    await succeed(served.ssh("true"))
    before, size = peak_mib(), 256 << 20
    pipeline = f'head -c {size} /dev/zero | "$@" | wc -c'
    assert int(await succeed(["sh", "-c", pipeline, "sh", *served.ssh("cat")])) == size
    assert peak_mib() - before < 48
