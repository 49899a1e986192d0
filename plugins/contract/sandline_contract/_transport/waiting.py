"""W1 to W6: waiting for commands, killing them, and closing sandboxes."""

import asyncio
import gc
import os
from contextlib import suppress
from pathlib import Path

import pytest

import sandline
from sandline_contract._rig import MIB, Rig, assert_same, contract_test, eventually
from sandline_contract._skips import not_checked, not_supported

_BOTH_STREAMS = "head -c 8388608 /dev/zero; head -c 8388608 /dev/zero >&2; exit 7"

# The children detach from the command in different ways. Each adds its pid to the file "pids".
_CHILDREN = """
child='echo $$ >>pids; exec sleep 300'
sh -c "$child" &
setsid sh -c "$child" &
(setsid sh -c "$child" &)
(env -i PATH="$PATH" sh -c "$child" &)
"""
_TREE = f"""{_CHILDREN}
env -i PATH="$PATH" setsid sh -c "$child" &
until [ "$(cat pids 2>/dev/null | wc -l)" -ge 5 ]; do sleep 0.02; done
echo $$ >>pids; echo started; echo yes >ready; wait
"""
_LEAVES_CHILDREN = f"""{_CHILDREN}
until [ "$(cat pids 2>/dev/null | wc -l)" -ge 4 ]; do sleep 0.02; done
"""


async def _recorded(rig: Rig, count: int) -> list[str]:
    pids = (await rig.sh("cat pids && rm pids")).split()
    assert len(pids) == count
    return pids


async def _tags(box: sandline.Sandbox) -> set[bytes]:
    lines = (await box.run(["env"])).stdout.splitlines()
    return {line.partition(b"=")[0] for line in lines if line.startswith(b"SANDLINE_")}


async def _tagged(rig: Rig, tags: set[bytes]) -> list[str]:
    """Find processes, here or in the sandbox, with one of a closed sandbox's marker variables."""
    found = []
    for tag in tags:
        script = 'grep -lsz "^$1=" /proc/[0-9]*/environ; true'
        found += (await rig.sh(script, tag.decode())).split()
        for environ in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if tag + b"=" in environ.read_bytes():
                    found.append(str(environ))
    return found


class Waiting:
    @contract_test
    async def test_W1_waiting_alone_cannot_deadlock(self, rig: Rig) -> None:
        async with rig.spawn(_BOTH_STREAMS) as process:
            assert await process.wait() == 7
            assert await process.wait() == 7

    @contract_test
    async def test_W1_a_robbed_read_raises(self, rig: Rig) -> None:
        async with rig.spawn("echo one; echo two") as process:
            assert await process.stdout.readline() == b"one\n"
            assert await process.wait() == 0
            with pytest.raises(sandline.StreamConsumed):
                await process.stdout.readline()
            assert await process.stderr.read() == b""

    @contract_test
    async def test_W2_wait_status_leaves_every_byte_to_the_readers(self, rig: Rig) -> None:
        async with rig.spawn(_BOTH_STREAMS) as process:
            status, stdout, stderr = await asyncio.gather(
                process.wait_status(), process.stdout.read(), process.stderr.read()
            )
        assert status == 7
        assert_same(stdout, bytes(8 * MIB))
        assert_same(stderr, bytes(8 * MIB))

    @contract_test
    async def test_W3_exit_codes_are_as_given(self, rig: Rig) -> None:
        for code in (0, 1, 2, 124, 125, 126, 127, 128, 137, 254, 255):
            assert (await rig.run(f"exit {code}", timeout=100)).returncode == code
        with pytest.raises(sandline.CommandFailed) as caught:
            await rig.run("echo so far; exit 255", check=True)
        assert (caught.value.result.returncode, caught.value.result.stdout) == (255, b"so far\n")

    @contract_test
    async def test_W3_a_signal_gives_128_plus_its_number(self, rig: Rig) -> None:
        for number in (1, 2, 6, 9, 10, 12, 13, 15):  # not QUIT, which some shells ignore
            assert (await rig.run(f"ulimit -c 0; kill -{number} $$")).returncode == 128 + number

    @contract_test
    async def test_W3_missing_and_unrunnable_programs(self, rig: Rig) -> None:
        await rig.sh("echo true >plain")
        assert (await rig.run(["sandline-no-such-program"])).returncode == 127
        assert (await rig.run(["./missing"])).returncode == 127
        assert (await rig.run(["./plain"])).returncode == 126

    @contract_test
    async def test_W4_a_call_does_not_wait_for_background_children(self, rig: Rig) -> None:
        result = await asyncio.wait_for(rig.run("sleep 300 & echo $!"), 60)
        pid = result.stdout.decode().strip()
        assert await rig.alive([pid]) == [pid]

    @contract_test
    async def test_W4_background_children_keep_writing_unheard(self, rig: Rig) -> None:
        writer = """until [ -e stop ]; do echo out && echo err >&2 || exit; sleep 0.02; done
        head -c 16777216 /dev/zero && head -c 16777216 /dev/zero >&2 && echo yes >survived"""
        result = await rig.run(f"echo first; ({writer}) &")
        assert result.stdout.startswith(b"first\n")
        # These run long enough for a transport to reuse the first command's shell or channel.
        later = await asyncio.gather(*(rig.run("sleep 1.5; echo own") for _ in range(3)))
        assert {(result.stdout, result.stderr) for result in later} == {(b"own\n", b"")}
        await rig.sh("echo >stop")
        await rig.wait_for_file("survived")

    @contract_test
    async def test_W5_a_timeout_ends_a_stubborn_tree_and_keeps_its_output(self, rig: Rig) -> None:
        # The whole process tree must start before the timeout. On a busy machine, allow longer.
        for timeout in (0.5, 3, 20):
            with pytest.raises(sandline.CommandTimeout) as caught:
                await rig.run(f"rm -f pids; trap '' TERM; {_TREE}", timeout=timeout)
            if await rig.succeeds("[ -s ready ]"):
                break
        assert await rig.alive(await _recorded(rig, 6)) == []
        assert caught.value.result.stdout == b"started\n"

    @contract_test
    async def test_W5_cancellation_ends_the_tree(self, rig: Rig) -> None:
        call = asyncio.create_task(rig.run(_TREE))
        await rig.wait_for_file("ready")
        pids = await _recorded(rig, 6)
        call.cancel()
        await asyncio.wait([call])
        assert call.cancelled()
        assert await rig.alive(pids) == []

    @contract_test
    async def test_W5_terminate_ends_its_own_tree_and_nothing_else(self, rig: Rig) -> None:
        earlier = await rig.sh("sleep 300 & echo $!")
        async with rig.spawn(["cat"]) as bystander, rig.spawn(_TREE) as process:
            await rig.wait_for_file("ready")
            pids = await _recorded(rig, 6)
            await process.terminate()
            assert await rig.alive([*pids, earlier]) == [earlier]
            assert await process.stdout.read() == b"started\n"
            assert await process.wait() == 143
            await bystander.stdin.write(b"still here\n")
            assert await bystander.stdout.readline() == b"still here\n"

    @contract_test
    async def test_W5_terminate_ends_what_a_finished_command_left(self, rig: Rig) -> None:
        earlier = await rig.sh("sleep 300 & echo $!")
        async with rig.spawn("sleep 300 & echo $!") as process:
            child = (await process.stdout.readline()).decode().strip()
            assert await process.wait() == 0
            await process.terminate()
            assert await rig.alive([child, earlier]) == [earlier]

    @contract_test
    async def test_W5_term_comes_before_kill(self, rig: Rig) -> None:
        async with rig.spawn("trap 'echo bye; exit 9' TERM; echo hi; sleep 300 & wait") as process:
            assert await process.stdout.readline() == b"hi\n"
            await process.terminate()
            assert (await process.stdout.read(), await process.wait()) == (b"bye\n", 9)

    @contract_test
    async def test_W5_a_child_does_not_take_termination_for_the_end_of_its_input(
        self, rig: Rig
    ) -> None:
        async with rig.spawn("(trap '' TERM; cat >f && echo >done); true") as process:
            await process.stdin.write(b"half")
            await rig.wait_for_file("f")
        assert await rig.names() == ["f"]

    @contract_test
    async def test_W5_leaving_spawn_ends_the_tree(self, rig: Rig) -> None:
        terminals = [None, (80, 24)] if "terminal" in rig.box.capabilities else [None]
        for terminal in terminals:
            async with rig.spawn(f"trap '' HUP; {_TREE}", terminal=terminal) as process:
                assert (await process.stdout.readline()).strip() == b"started"
            assert await rig.alive(await _recorded(rig, 6)) == []

    @contract_test
    async def test_W5_a_command_cancelled_as_it_starts_does_not_run_on(self, rig: Rig) -> None:
        for turns in (0, 1, 2, 3, 5, 8, 13, 50, 200):
            call = asyncio.create_task(rig.run("echo $$ >>pids; exec sleep 300"))
            for _ in range(turns):
                await asyncio.sleep(0)
            call.cancel()
            await asyncio.wait([call])
        assert await rig.alive((await rig.sh("cat pids 2>/dev/null; true")).split()) == []

    @contract_test
    async def test_W5_end_processes_ends_this_sandboxs_and_no_others(self, rig: Rig) -> None:
        async with rig.connect() as other, other.spawn(["cat"]) as bystander:
            await rig.sh(_LEAVES_CHILDREN)
            async with rig.spawn("echo up; exec sleep 300") as running:
                await running.stdout.readline()
                try:
                    await rig.box.end_processes()
                except sandline.Unsupported as error:
                    not_supported(str(error))
                assert await rig.alive(await _recorded(rig, 4)) == []
                assert await running.wait() == 143
            await bystander.stdin.write(b"still here\n")
            assert await bystander.stdout.readline() == b"still here\n"

    @contract_test
    async def test_W6_closing_leaves_no_process(self, rig: Rig) -> None:
        async with rig.connect() as box:
            shared = await rig.sees_the_same_machine(box)
            tags = await _tags(box) - await _tags(rig.box)
            await box.run(_LEAVES_CHILDREN, cwd=rig.dir if shared else "/tmp", check=True)
        if shared:
            assert await rig.alive(await _recorded(rig, 4)) == []

        async def none_tagged() -> bool:
            return not await _tagged(rig, tags)

        # The launcher tags its helper processes. Other transports' helpers cannot be checked.
        if tags:
            await eventually(none_tagged, "the transport's helper processes to exit", 10)

    @contract_test
    async def test_W6_closing_under_repeated_cancellation(self, rig: Rig) -> None:
        async with rig.connect() as probe:
            if not await rig.sees_the_same_machine(probe):
                not_checked("each connection is a new sandbox, so one cannot inspect another")

        async def session() -> None:
            async with rig.connect() as box:
                await box.run(_LEAVES_CHILDREN.replace("pids", "earlier"), cwd=rig.dir)
                await box.run(_TREE, cwd=rig.dir)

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

        await rig.run("true")
        before = descriptors()
        await asyncio.to_thread(asyncio.run, session())
        await eventually(back_to_normal, "descriptors to close", 10)

    @contract_test
    async def test_W6_keep_background_spares_finished_commands_children(self, rig: Rig) -> None:
        writer = "for i in $(seq 3000); do [ -e stop ] && break; sleep 0.02; done"
        writer += "; head -c 4194304 /dev/zero && echo yes >survived"
        try:
            async with rig.connect(keep_background=True) as box:
                if not await rig.sees_the_same_machine(box):
                    not_checked("each connection is a new sandbox, so one cannot inspect another")
                await box.run(f"({writer}) &", cwd=rig.dir)
                call = asyncio.create_task(box.run("echo $$ >running; sleep 300", cwd=rig.dir))
                await rig.wait_for_file("running")
            await asyncio.gather(call, return_exceptions=True)
            assert await rig.alive([await rig.sh("cat running")]) == []
        finally:
            await rig.sh("echo >stop")
        await rig.wait_for_file("survived")
