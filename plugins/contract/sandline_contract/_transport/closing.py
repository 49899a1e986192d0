"""W6: closing a sandbox."""

import asyncio
import gc
import json
import os
import secrets
import tempfile

import pytest

import sandline
from sandline_contract._proc import processes_with, read_all
from sandline_contract._rig import Rig, contract_test, eventually
from sandline_contract._transport.waiting import LEAVES_CHILDREN, TREE, recorded

# Uses a sandbox in every way that a plugin might spool to disk, and prints what is left here.
_CLIENT = """
import os, tempfile
async def main(box, directory, mark):
    os.environ["TMPDIR"] = tempfile.tempdir = directory
    async with connect() as other:
        path = (await other.run("mktemp", check=True)).stdout.decode().strip()
        await other.write_file(path, mark)
        await other.read_file(path)
        await other.run(["rm", path], check=True)
        await other.run(f"cat; echo {mark} >&2", input=mark)
        async with other.spawn(f"echo {mark}; exec sleep 300") as process:
            await process.stdout.readline()
    print(json.dumps(os.listdir(directory)), flush=True)
"""


async def _tags(box: sandline.Sandbox) -> set[bytes]:
    lines = (await box.run(["env"])).stdout.splitlines()
    return {line.partition(b"=")[0] for line in lines if line.startswith(b"SANDLINE_")}


async def _tagged(rig: Rig, tags: set[bytes]) -> list[str]:
    """Find processes, here or in the sandbox, with one of a closed sandbox's marker variables."""
    found = []
    for tag in tags:
        script = 'grep -lsz "^$1=" /proc/[0-9]*/environ; true'
        found += (await rig.sh(script, tag.decode())).split()
        found += map(str, processes_with(tag + b"=", "environ"))
    return found


def _children() -> set[int]:
    return set(map(int, b" ".join(read_all("/proc/self/task/*/children").values()).split()))


class Closing:
    @contract_test
    async def test_W6_closing_leaves_no_process(self, rig: Rig) -> None:
        async with rig.connect() as box:
            shared = await rig.sees_the_same_machine(box)
            tags = await _tags(box) - await _tags(rig.box)
            await box.run(LEAVES_CHILDREN, cwd=rig.dir if shared else "/tmp", check=True)
        if shared:
            assert await rig.alive(await recorded(rig, 4)) == []

        async def none_tagged() -> bool:
            return not await _tagged(rig, tags)

        # The launcher tags its helper processes. Other transports' helpers cannot be checked.
        if tags:
            await eventually(none_tagged, "the transport's helper processes to exit", 10)

    @contract_test
    async def test_W6_closing_leaves_no_temporary_file(self, rig: Rig) -> None:
        await rig.mark_time()
        with tempfile.TemporaryDirectory() as directory:
            async with rig.client(_CLIENT, directory, mark := secrets.token_hex(16)) as client:
                report, _ = await client.communicate()
        assert json.loads(report) == [], "files were left on the client"
        assert await rig.files_that_hold(mark) == [], "files were left in the sandbox"

    @contract_test
    async def test_W6_closing_under_repeated_cancellation(self, rig: Rig) -> None:
        async with rig.connect() as probe:
            await rig.need_same_machine(probe)

        async def session() -> None:
            async with rig.connect() as box:
                await box.run(LEAVES_CHILDREN.replace("pids", "earlier"), cwd=rig.dir)
                await box.run(TREE, cwd=rig.dir)

        task = asyncio.create_task(session())
        await rig.wait_for_file("ready")
        pids = (await rig.sh("cat pids earlier")).split()
        while task.cancel():
            await asyncio.wait([task], timeout=0.002)
        assert task.cancelled()
        assert await rig.alive(pids) == []

    @contract_test
    async def test_W6_closing_ends_calls_that_are_under_way(self, rig: Rig) -> None:
        async with rig.connect() as box:
            call = asyncio.create_task(box.run("sleep 300"))
            await box.run("true")
        with pytest.raises(sandline.SandboxClosed):
            await call
        with pytest.raises(sandline.SandboxClosed):
            await box.run("true")

    @contract_test
    async def test_W6_closing_leaves_no_task_or_descriptor(self, rig: Rig) -> None:
        # This runs in a separate event loop, so the tasks of the rig's sandbox are not counted.
        async def session() -> None:
            async with rig.connect() as box:
                await asyncio.gather(*(box.run("sleep 300 & cat", input=b"x") for _ in range(12)))
                with pytest.raises(sandline.CommandTimeout):
                    await box.run("sleep 300", timeout=0.05)
            assert asyncio.all_tasks() == {asyncio.current_task()}

        def descriptors() -> int:
            gc.collect()
            return len(os.listdir("/proc/self/fd"))

        async def back_to_normal() -> bool:
            return descriptors() <= before

        async def no_new_child() -> bool:
            return _children() <= children

        await rig.run("true")
        before, children = descriptors(), _children()
        await asyncio.to_thread(asyncio.run, session())
        await eventually(back_to_normal, "descriptors to close", 10)
        if rig.box.launcher != "sh":  # whose own sandbox may have opened a spare shell by now
            await eventually(no_new_child, "the client's child processes to be reaped", 10)

    @contract_test
    async def test_W6_keep_background_spares_finished_commands_children(self, rig: Rig) -> None:
        writer = "for i in $(seq 3000); do [ -e stop ] && break; sleep 0.02; done"
        writer += "; head -c 4194304 /dev/zero && echo yes >survived"
        try:
            async with rig.connect(keep_background=True) as box:
                await rig.need_same_machine(box)
                await box.run(f"({writer}) &", cwd=rig.dir)
                call = asyncio.create_task(box.run("echo $$ >running; sleep 300", cwd=rig.dir))
                await rig.wait_for_file("running")
            await asyncio.gather(call, return_exceptions=True)
            assert await rig.alive([await rig.sh("cat running")]) == []
        finally:
            await rig.sh("echo >stop")
        await rig.wait_for_file("survived")
