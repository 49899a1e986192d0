"""Where a terminal fails as a pipe, the plugin does not."""

import asyncio
import hashlib
import json
import os
import random
import re
import secrets
import signal
import subprocess
import time
from contextlib import AsyncExitStack

import pytest

import sandline
from sandline_contract._proc import read_all
from sandline_daytona_pty._local import open_terminal
from tests.support.processes import bystander, is_alive, processes_naming, until

MIB = 1 << 20


async def test_a_long_line_is_cut_in_canonical_mode_and_exact_through_the_plugin(
    service, api, tmp_path
):
    line, script = b"x" * 9999 + b"\n", f"head -n 1 >{tmp_path}/line"
    async with open_terminal(["sh", "-c", script], os.environ) as terminal:
        await terminal.write(line)
        while await terminal.read():
            pass
    assert len((tmp_path / "line").read_bytes()) == 4096

    async with sandline.connect(service.target(api)) as box:
        await box.run(script, input=line, check=True)
    assert (tmp_path / "line").read_bytes() == line


@pytest.mark.slow
async def test_a_thousand_json_lines_come_back_exact(service, api):
    chance = random.Random(0)
    sizes = [MIB, *(int(4 * (MIB / 4) ** (chance.random() ** 2)) for _ in range(998))]
    values = [7, *(chance.randbytes(size).hex()[: size - 2] for size in sizes)]
    async with sandline.connect(service.target(api)) as box, box.spawn(["cat"]) as cat:
        for value in values:
            line = json.dumps(value).encode() + b"\n"
            _, echo = await asyncio.gather(cat.stdin.write(line), cat.stdout.readline())
            assert hashlib.sha256(echo).digest() == hashlib.sha256(line).digest(), len(line)


@pytest.mark.slow
async def test_32_mib_read_slowly_and_followed_by_exit_arrives_whole(service, api, tmp_path):
    data, got = random.Random(0).randbytes(32 * MIB), hashlib.sha256()
    (tmp_path / "data").write_bytes(data)
    async with (
        sandline.connect(service.target(api)) as box,
        box.spawn(f"cat {tmp_path}/data; exit 5") as process,
    ):
        while chunk := await process.stdout.read(MIB // 4):
            got.update(chunk)
            time.sleep(0.02)  # blocks the loop, so that the socket goes unread too
        assert await process.wait() == 5
    assert got.digest() == hashlib.sha256(data).digest()
    assert service.control("state")["overflows"] == 0


@pytest.mark.parametrize(
    ("writer", "size"),
    [("head -c 2000000 /dev/zero", 2_000_000), ("for i in $(seq 300); do env echo; done", 300)],
    ids=["bulk", "crumbs"],
)
async def test_a_stalled_network_never_overflows_the_daemons_queue(service, writer, size):
    flag = service.home / secrets.token_hex(4)
    script = f"until [ -e {flag} ]; do sleep 0.02; done; {writer} >&2 & {writer}; wait"
    async with sandline.connect(service.target("v0")) as box, box.spawn(script) as process:
        service.control("stall")
        flag.touch()
        lengths = []

        def queue_is_still():
            lengths.append(service.control("state")["longest_queue"])
            return lengths[-1] > 2 and lengths[-30:] == [lengths[-1]] * 30

        await until(queue_is_still)
        service.control("stall", on=False)
        outputs = await asyncio.gather(process.stdout.read(), process.stderr.read())
    assert (list(map(len, outputs)), service.control("state")["overflows"]) == ([size, size], 0)


async def test_the_loss_of_the_very_last_message_is_noticed(service, api):
    async with sandline.connect(service.target(api), options={"keepalive": 2}) as box:
        service.control("drop", holding="last words")
        with pytest.raises(sandline.IntegrityError):
            await box.run("echo last words; exec sleep 300")
        assert (await box.run("echo next")).stdout == b"next\n"


async def test_a_secret_is_only_in_the_data_stream(service, api):
    secret = secrets.token_hex(16)
    service.control("record")
    async with (
        sandline.connect(service.target(api)) as box,
        box.spawn('echo "${#SECRET} seen"; read x', env={"SECRET": secret}) as process,
    ):
        assert await process.stdout.readline() == b"32 seen\n"
        assert processes_naming(secret) == []
    recording = service.control("state")["recording"]
    assert all(sign in recording for sign in ("32 seen", "Welcome", "Bearer"))
    assert secret not in recording
    for path in service.home.rglob("*"):
        assert path.is_dir() or secret.encode() not in path.read_bytes()


def framed_shells(service):
    """The terminals that are past their hand-off, which shows in a watcher's `sleep`."""
    sessions = set()
    for stat in read_all("/proc/[0-9]*/stat").values():
        sessions.update(map(int, stat.partition(b" (sleep) ")[2].split()[3:4]))
    return sessions & set(service.control("state")["terminals"].values())


async def test_a_process_that_got_the_id_of_a_killed_lease_watcher_is_spared(service, api):
    def watchers():
        """The parents of our terminals' `sleep LEASE`."""
        sessions = ",".join(map(str, service.control("state")["terminals"].values()))
        listing = subprocess.getoutput(f"ps -o ppid=,args= -s {sessions}")
        return re.findall(r"(\d+) sleep 777$", listing, re.M)

    options = {"keepalive": 1, "lease": 777, "launcher": "sh"}
    async with (
        AsyncExitStack() as until_closed,
        sandline.connect(service.target(api), options=options) as box,
    ):
        await until(watchers)
        os.kill(watcher := int(watchers()[0]), signal.SIGKILL)
        await until_closed.enter_async_context(bystander(watcher))
        await box.run("true", check=True)


@pytest.mark.slow
@pytest.mark.parametrize(("launcher", "terminals"), [("python", 1), ("sh", 3)])
async def test_terminals_that_outlive_their_client_end_by_themselves(
    service, api, launcher, terminals
):
    options, pids = {"keepalive": 2, "lease": 6, "launcher": launcher}, set()
    earlier = set(service.control("state")["terminals"].values())

    def in_use():
        if launcher == "sh":
            return framed_shells(service)
        return set(service.control("state")["terminals"].values()) - earlier

    async def lose_the_link(box, link):
        async with box.spawn("echo $$; exec sleep 300") as process:
            pids.add(int(await process.stdout.readline()))
            await until(lambda: pids.update(in_use()) or len(pids) > terminals)
            link.refuse()
            await process.wait()

    with service.link() as link:
        async with sandline.connect(service.target(api), options=options) as box:
            with pytest.raises(sandline.ConnectionLost):
                await lose_the_link(box, link)
    assert len(pids) > terminals
    await until(lambda: not any(map(is_alive, pids)))
