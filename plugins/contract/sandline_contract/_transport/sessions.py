"""L5: shell sessions."""

import asyncio
from contextlib import suppress

import pytest

import sandline
from sandline_contract._data import ALL_BYTES, MIB, random_bytes
from sandline_contract._rig import Rig, assert_same, contract_test


async def _said(shell: sandline.Session, command: str) -> str:
    return (await shell.run(command, check=True, timeout=60)).stdout.decode().strip()


class Sessions:
    @contract_test
    async def test_L5_state_carries_over_and_streams_do_not(self, rig: Rig) -> None:
        await rig.box.write_file(rig.path("in/data"), data := ALL_BYTES + random_bytes(2 * MIB))
        async with rig.box.session(cwd=rig.dir, env={"GIVEN": "a b"}) as shell:
            await _said(shell, "cd in; kept=1; export SHARED=2; twice() { echo $1$1; }")
            chatter = "while :; do echo out; echo err >&2; sleep 0.01; done &"
            await shell.run(chatter)
            result = await shell.run("cat data; printf half >&2; (exit 7)")
            assert (result.returncode, result.stderr) == (7, b"half")
            assert_same(result.stdout, data)
            script = 'echo $? $kept "$GIVEN" $(env | grep ^SHARED=) $(twice x) ${PWD##*/}'
            assert await _said(shell, script) == "7 1 a b SHARED=2 xx in"

    @contract_test
    async def test_L5_the_shell_starts_with_its_usual_options(self, rig: Rig) -> None:
        script = "false | true; a=$?; false; : >f; : >f; echo $a $? *f x${unset}x"
        assert await rig.sh(script) == "0 0 f xx"
        async with rig.box.session(cwd=rig.dir) as shell:
            result = await shell.run(script)
        assert (result.stdout, result.stderr) == (b"0 0 f xx\n", b"")

    @contract_test
    async def test_L5_nothing_typed_hangs_or_confuses_it(self, rig: Rig) -> None:
        failing = ["echo 'unclosed", "if true; then", ")", "echo ${unset?}", "read line", "no-such"]
        odd = ["cat", "cat <<END\nunclosed", "echo \\", "exec >/dev/null 2>&1", "", "# note"]
        odd += ["PS1=x; PS2=y", "set -x", "set +x", "kill -INT $$", "set -Cu", "IFS=1; PATH=/no"]
        odd += ["echo() { :; }; alias command=false trap=false"]
        async with rig.box.session(cwd=rig.dir) as shell:
            await _said(shell, "kept=yes")
            for command in [*failing, *odd]:
                status = (await shell.run(command, timeout=60)).returncode
                assert status or command in odd, f"{command!r} succeeded"
                assert await _said(shell, "printf %s $kept") == "yes", f"after {command!r}"

    @contract_test
    async def test_L5_a_timeout_ends_that_command_alone(self, rig: Rig) -> None:
        commands = [
            "setsid sleep 300 & echo $!; sleep 300; : >late",
            "spin() { while :; do :; done; }; echo 0; for i in 1 2; do spin; done; : >late",
        ]
        async with rig.box.session(cwd=rig.dir) as shell:
            earlier = await _said(shell, "mkdir in; cd in; kept=yes; sleep 300 & echo $!")
            for command in commands:
                with pytest.raises(sandline.CommandTimeout) as caught:
                    await shell.run(command, timeout=1)
                own = caught.value.result.stdout.decode().strip()
                assert own, "the output so far was lost"
                assert await rig.alive([earlier, own]) == [earlier]
                assert await _said(shell, "echo $kept ${PWD##*/} $(ls)") == "yes in"

    @contract_test
    async def test_L5_a_cancellation_ends_that_command_alone(self, rig: Rig) -> None:
        async with rig.box.session(cwd=rig.dir) as shell:
            call = asyncio.create_task(shell.run("kept=yes; sh -c 'echo $$ >pid; exec sleep 300'"))
            await rig.wait_for_file("pid")
            call.cancel()
            with suppress(asyncio.CancelledError):
                await call
            assert await rig.alive([await rig.sh("cat pid")]) == []
            assert await _said(shell, "echo $kept") == "yes"

    @contract_test
    async def test_L5_a_shell_that_has_ended_says_so(self, rig: Rig) -> None:
        endings = {"exit 42": 42, "set -e; sh -c 'exit 3'; echo on": 3, "kill -9 $$": 137}
        for command, status in endings.items():
            async with rig.box.session(cwd=rig.dir) as shell:
                result = await shell.run(f"echo last; {command}", timeout=60)
                assert (result.returncode, result.stdout) == (status, b"last\n")
                with pytest.raises(sandline.SessionClosed):
                    await shell.run(": >ran")
        assert await rig.names() == []

    @contract_test
    async def test_L5_background_processes_outlive_the_session(self, rig: Rig) -> None:
        async with rig.box.session() as shell:
            await rig.wait_until_dead([await _said(shell, "sleep 0.1 & echo $!")])
            own, daemon = (await _said(shell, "sleep 300 & echo $$ $!")).split()
        assert await rig.alive([own, daemon]) == [daemon]
