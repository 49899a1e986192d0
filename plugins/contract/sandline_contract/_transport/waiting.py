"""W1 to W5: waiting for commands, and killing them."""

import asyncio
import itertools

import pytest

import sandline
from sandline_contract._data import MIB
from sandline_contract._rig import Rig, assert_same, contract_test, settings, waits, waits_long
from sandline_contract._skips import not_supported

_BOTH_STREAMS = "head -c 8388608 /dev/zero; head -c 8388608 /dev/zero >&2; exit 7"

# The children detach from the command in different ways. Each adds its pid to the file "pids".
_CHILDREN = """
child='echo $$ >>pids; exec sleep 300'
sh -c "$child" &
setsid sh -c "$child" &
(setsid sh -c "$child" &)
(env -i PATH="$PATH" sh -c "$child" &)
"""
TREE = f"""{_CHILDREN}
env -i PATH="$PATH" setsid sh -c "$child" &
until [ "$(cat pids 2>/dev/null | wc -l)" -ge 5 ]; do sleep 0.02; done
echo $$ >>pids; echo started; echo yes >ready; wait
"""
LEAVES_CHILDREN = f"""{_CHILDREN}
until [ "$(cat pids 2>/dev/null | wc -l)" -ge 4 ]; do sleep 0.02; done
"""


async def recorded(rig: Rig, count: int) -> list[str]:
    pids = (await rig.sh("cat pids && rm pids")).split()
    assert len(pids) == count
    return pids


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
    async def test_W2_a_cancelled_wait_leaves_the_command_alone(self, rig: Rig) -> None:
        async with rig.spawn("read x; echo $x; exit 5") as process:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(process.wait_status(), 0.1)
            await process.stdin.write(b"on\n")
            assert (await process.wait_status(), await process.stdout.read()) == (5, b"on\n")

    @contract_test
    async def test_W3_exit_codes_are_as_given(self, rig: Rig) -> None:
        for code in (0, 1, 2, *range(123, 145), *range(3, 250, 29), 253, 254, 255):
            assert (await rig.run(f"exit {code}", timeout=100)).returncode == code
        for terminal, code in itertools.product(rig.terminals, (0, 124, 255)):
            async with rig.spawn(f"echo Error: failed >&2; exit {code}", terminal=terminal) as each:
                assert (await each.wait(), each.returncode) == (code, code)
        with pytest.raises(sandline.CommandFailed) as caught:
            await rig.run("echo so far; exit 255", check=True)
        assert (caught.value.result.returncode, caught.value.result.stdout) == (255, b"so far\n")

    @contract_test
    async def test_W3_the_end_of_the_output_is_not_the_end_of_the_command(self, rig: Rig) -> None:
        assert (await rig.run("exec <&- >&- 2>&-; sleep 0.3; : >late; exit 4")).returncode == 4
        assert await rig.names() == ["late"]

    @waits_long
    @contract_test
    async def test_W3_a_command_may_be_quiet_for_a_while(self, rig: Rig) -> None:
        result = await rig.run(f"echo first; sleep {settings.quiet_seconds}; echo last; exit 3")
        assert (result.returncode, result.stdout) == (3, b"first\nlast\n")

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

    @waits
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

    @waits
    @contract_test
    async def test_W5_a_timeout_ends_a_stubborn_tree_and_keeps_its_output(self, rig: Rig) -> None:
        # The whole process tree must start before the timeout. On a busy machine, allow longer.
        for timeout in (0.5, 3, 20):
            with pytest.raises(sandline.CommandTimeout) as caught:
                await rig.run(f"rm -f pids; trap '' TERM; {TREE}", timeout=timeout)
            if await rig.succeeds("[ -s ready ]"):
                break
        assert await rig.alive(await recorded(rig, 6)) == []
        assert caught.value.result.stdout == b"started\n"

    @waits
    @contract_test
    async def test_W5_a_timeout_ends_nothing_else(self, rig: Rig) -> None:
        earlier = await rig.sh("sleep 300 & echo $!", timeout=1)
        async with rig.spawn(["cat"], timeout=10**7) as bystander:
            with pytest.raises(sandline.CommandTimeout) as caught:
                await rig.run("trap 'exit 0' TERM; echo so far >&2; sleep 300 & wait", timeout=1.2)
            assert caught.value.result.stderr == b"so far\n"
            assert await rig.alive([earlier]) == [earlier]
            await bystander.stdin.write(b"still here\n")
            assert await bystander.stdout.readline() == b"still here\n"

    @contract_test
    async def test_W5_cancellation_ends_the_tree(self, rig: Rig) -> None:
        call = asyncio.create_task(rig.run(TREE))
        await rig.wait_for_file("ready")
        pids = await recorded(rig, 6)
        call.cancel()
        await asyncio.wait([call])
        assert call.cancelled()
        assert await rig.alive(pids) == []

    @contract_test
    async def test_W5_terminate_ends_its_own_tree_and_nothing_else(self, rig: Rig) -> None:
        earlier = await rig.sh("sleep 300 & echo $!")
        async with rig.spawn(["cat"]) as bystander, rig.spawn(TREE) as process:
            await rig.wait_for_file("ready")
            pids = await recorded(rig, 6)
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
        script = "trap 'echo bye; exit 9' TERM; echo hi; sleep 300 & wait"
        async with rig.spawn(script) as process:
            assert await process.stdout.readline() == b"hi\n"
            await process.terminate()
            assert (await process.stdout.read(), await process.wait()) == (b"bye\n", 9)

    @waits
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
        for terminal in rig.terminals:
            async with rig.spawn(f"trap '' HUP; {TREE}", terminal=terminal) as process:
                assert (await process.stdout.readline()).strip() == b"started"
            assert await rig.alive(await recorded(rig, 6)) == []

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
            await rig.sh(LEAVES_CHILDREN)
            async with rig.spawn("echo up; exec sleep 300") as running:
                await running.stdout.readline()
                try:
                    await rig.box.end_processes()
                except sandline.Unsupported as error:
                    not_supported(str(error))
                assert await rig.alive(await recorded(rig, 4)) == []
                assert await running.wait() == 143
            await bystander.stdin.write(b"still here\n")
            assert await bystander.stdout.readline() == b"still here\n"
