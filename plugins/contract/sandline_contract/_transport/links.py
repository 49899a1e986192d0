"""C1 to C4: broken connections."""

import asyncio
import json
from collections.abc import Awaitable

import pytest

import sandline
from sandline_contract._data import MIB, random_bytes
from sandline_contract._rig import Rig, assert_same, contract_test, waits
from sandline_contract._transport.launching import assert_runs_once

_CLIENT = """
async def main(box, scratch):
    script = "sleep 300 & echo $$ $! >pids; cat >f && echo >done"
    async with box.spawn(script, cwd=scratch) as p:
        await p.stdin.write(b"half")
        await p.wait()
"""
# Prints signs of a link: a socket that this process connects, or a TCP one of a descendant.
_WATCHER = """
import glob, os, pathlib, sys
from contextlib import suppress
connected = []
sys.addaudithook(lambda event, _: event == "socket.connect" and connected.append(event))

def read(pattern):
    text = ""
    for path in glob.glob(pattern):
        with suppress(OSError):
            text += pathlib.Path(path).read_text()
    return text

async def main(box):
    signs, family, sockets = [], [os.getpid()], set()
    async with box.spawn("cat /proc/sys/kernel/random/boot_id; cat") as process:
        if (await process.stdout.readline()).decode() != read("/proc/sys/kernel/random/boot_id"):
            signs.append("the sandbox is another machine")
        for pid in family:
            family += read(f"/proc/{pid}/task/*/children").split()
            for path in glob.glob(f"/proc/{pid}/fd/*"):
                with suppress(OSError):
                    sockets.add(os.readlink(path))
        rows = map(str.split, read("/proc/net/tcp*").splitlines())
        if connected or any(row[3] == "01" and f"socket:[{row[9]}]" in sockets for row in rows):
            signs.append("the client reaches it through a socket")
    print(json.dumps(signs), flush=True)
"""


async def _assert_all_lost(calls: list[Awaitable[object]], within: float) -> None:
    outcomes = await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), within)
    for outcome in outcomes:
        assert isinstance(outcome, sandline.ConnectionLost), outcome
        assert not isinstance(outcome, OSError)


class Links:
    @contract_test
    async def test_C1_a_link_is_declared(self, rig: Rig) -> None:
        if "link" not in rig.box.capabilities:
            async with rig.client(_WATCHER) as client:
                signs = json.loads((await client.communicate())[0])
            signs += ["the plugin supplies a way to break it"] if rig.subject.link else []
            assert not signs, f"{signs[0]}, but the capability link is not declared"
        rig.need("link")

    @contract_test
    async def test_C1_a_failed_command_is_not_run_again(self, rig: Rig) -> None:
        await assert_runs_once(rig)
        rig.need("link")

    @contract_test
    async def test_C1_a_cut_fails_every_pending_call_and_the_next_reconnects(
        self, rig: Rig
    ) -> None:
        link = rig.link("cut")
        async with rig.spawn("sleep 300") as process:
            calls: list[Awaitable[object]] = [
                asyncio.create_task(rig.run("echo once >>runs; sleep 300")),
                asyncio.create_task(process.stdout.read()),
                asyncio.create_task(process.stdin.write(bytes(64 * MIB))),
                asyncio.create_task(process.wait_status()),
            ]
            await rig.wait_for_file("runs")
            link.cut()
            await _assert_all_lost(calls, within=10)
        assert await rig.sh("cat runs") == "once"

    @contract_test
    async def test_C1_a_cut_is_no_end_of_a_stream_and_no_result(self, rig: Rig) -> None:
        link = rig.link("cut")
        for terminal in rig.terminals:
            async with rig.spawn("echo up; exec sleep 300", terminal=terminal) as process:
                await process.stdout.readline()
                link.cut()
                streams = [process.stdout] if terminal else [process.stdout, process.stderr]
                await _assert_all_lost([*(s.read() for s in streams), process.wait()], within=10)
        await rig.sh("head -c 50000000 /dev/zero >f")
        cuts = [link.cut]
        with pytest.raises(sandline.ConnectionLost):
            await rig.box.download(
                rig.path("f"), rig.local_dir / "f", progress=lambda _: cuts and cuts.pop()()
            )
        assert list(rig.local_dir.glob("f")) == []

    @contract_test
    async def test_C1_the_error_has_the_output_so_far(self, rig: Rig) -> None:
        link = rig.link("cut")
        # The write can finish only once the client has taken most of it.
        script = "echo warning >&2; head -c 20000000 /dev/zero; echo >printed; exec sleep 300"
        call = asyncio.create_task(rig.run(script))
        await rig.wait_for_file("printed")
        link.cut()
        with pytest.raises(sandline.ConnectionLost) as caught:
            await call
        assert caught.value.stdout, "the error has none of the output"
        assert_same(caught.value.stdout, bytes(min(len(caught.value.stdout), 20_000_000)))
        assert caught.value.stderr == b"warning\n"

    @waits
    @contract_test
    async def test_C1_silence_is_noticed_and_the_next_call_reconnects(self, rig: Rig) -> None:
        link = rig.link("silence")
        call = asyncio.create_task(rig.run("echo $$ >>runs; exec sleep 300"))
        await rig.wait_for_file("runs")
        link.silence()
        await _assert_all_lost([call], within=30)
        pids = (await rig.sh("cat runs")).split()
        assert len(pids) == 1
        await rig.wait_until_dead(pids, rig.seconds("lease", 120) + 10)

    @contract_test
    async def test_C2_the_far_side_ends_a_vanished_clients_commands(self, rig: Rig) -> None:
        rig.need("link")
        async with rig.connect() as probe:
            await rig.need_same_machine(probe)
        async with rig.client(_CLIENT, rig.dir):
            await rig.wait_for_file("f")
        pids = (await rig.sh("cat pids")).split()
        await rig.wait_until_dead(pids, rig.seconds("lease", 120) + 10)
        assert await rig.names() == ["f", "pids"]

    @contract_test
    async def test_C2_a_cut_is_not_the_end_of_the_input(self, rig: Rig) -> None:
        link = rig.link("cut")
        async with rig.spawn("trap '' TERM; echo $$ >pid; cat >f && echo >done") as process:
            await process.stdin.write(b"half")
            await rig.wait_for_file("f")
            link.cut()
            await _assert_all_lost([process.wait()], within=10)
        await rig.wait_until_dead([await rig.sh("cat pid")], rig.seconds("lease", 120) + 10)
        assert await rig.names() == ["f", "pid"]

    @waits
    @contract_test
    async def test_C3_a_quiet_command_outlives_an_idle_limit(self, rig: Rig) -> None:
        limit = rig.seconds("keepalive", 5) + 1.5
        rig.link("cut_when_idle").cut_when_idle(limit)
        result = await rig.run(f"sleep {limit + 0.5}; echo alive")
        assert (result.returncode, result.stdout) == (0, b"alive\n")

    @contract_test
    async def test_C4_a_gap_raises_before_any_later_byte(self, rig: Rig) -> None:
        link = rig.link("drop_message")
        data, received = random_bytes(4 * MIB), bytearray()
        await rig.box.write_file(rig.path("data"), data)
        async with rig.spawn("read x; cat data") as process:
            link.drop_message()
            with pytest.raises(sandline.IntegrityError):  # noqa: PT012
                await process.stdin.write(b"go\n")
                async for chunk in process.stdout:
                    received += chunk
        assert_same(bytes(received), data[: len(received)])
