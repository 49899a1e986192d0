"""W3: signals that the caller sends."""

import sandline
from sandline_contract._rig import Rig, contract_test
from sandline_contract._skips import not_supported

_NAMES = ["USR1", "HUP", "INT", "TERM", "USR2"]


async def _send(process: sandline.Process, name: str) -> None:
    try:
        await process.send_signal(name)
    except sandline.Unsupported as error:
        not_supported(str(error))


class Signals:
    @contract_test
    async def test_W3_a_sent_signal_arrives_as_itself(self, rig: Rig) -> None:
        traps = "".join(f"trap 'echo {name}' {name}; " for name in _NAMES)
        script = f"{traps} echo up; while :; do sleep 0.05; done 2>/dev/null"
        for terminal in rig.terminals:
            async with rig.spawn(script, terminal=terminal) as process:
                await process.stdout.readline()
                for name in _NAMES:
                    await _send(process, name)
                    line = await rig.soon(process.stdout.readline(), f"the signal {name}")
                    assert line.strip() == name.encode()
                await _send(process, "KILL")
                assert await rig.soon(process.wait(), "the signal KILL") == 137

    @contract_test
    async def test_W3_a_sent_signal_reaches_the_process_group_and_no_more(self, rig: Rig) -> None:
        child = "sh -c 'echo $$; exec sleep 300'"
        script = f"{child} >grouped & setsid {child} >apart & exec sleep 300"
        async with rig.spawn(["cat"]) as bystander, rig.spawn(script) as process:
            await rig.wait_for_file("grouped")
            await rig.wait_for_file("apart")
            await _send(process, "USR1")
            assert await rig.soon(process.wait(), "the signal USR1") == 138
            grouped, apart = (await rig.sh("cat grouped apart")).split()
            await rig.wait_until_dead([grouped])
            assert await rig.alive([apart]) == [apart]
            await bystander.stdin.write(b"still here\n")
            assert await bystander.stdout.readline() == b"still here\n"
