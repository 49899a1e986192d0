"""W7: timeouts that do not depend on the client."""

import asyncio
import json

import pytest

import sandline
from sandline_contract._rig import Rig, contract_test, waits

# Starts the commands, blocks its event loop past every timeout, and prints how each command ended.
_CLIENT = """
import time
async def main(box, commands):
    commands = json.loads(commands)
    await asyncio.gather(*(box.run("sleep 0.1") for _ in commands))  # so that they start together
    started = asyncio.Barrier(len(commands) + 1)

    async def run(script, timeout):
        errors = b""
        try:
            async with box.spawn(script, timeout=timeout) as process:
                await started.wait()
                reading = asyncio.create_task(process.stderr.read())
                async for _ in process.stdout:
                    pass
                errors, outcome = await reading, await process.wait()
        except sandline.CommandTimeout:
            outcome = "timeout"
        return outcome, errors.decode()

    calls = asyncio.gather(*(run(*command) for command in commands))
    await started.wait()
    time.sleep(4.5)
    print(json.dumps(await calls), flush=True)
"""


class Deadlines:
    @waits
    @contract_test
    async def test_W7_a_blocked_client_changes_no_outcome(self, rig: Rig) -> None:
        commands = [
            ("sleep 4; echo late >&2", 1),
            ("sleep 0.5; exit 3", 3.5),
            ("(sleep 4; kill $$) & exec cat /dev/zero", 3.5),
        ]
        async with rig.client(_CLIENT, json.dumps(commands)) as client:
            report, _ = await client.communicate()
        overrun, in_time, stalled = json.loads(report)
        assert overrun == ["timeout", ""], f"a command that overran its timeout gave {overrun}"
        assert in_time == [3, ""], f"a command that exited in time gave {in_time}"
        assert stalled == [143, ""], f"a command that only the client held up gave {stalled}"

    @waits
    @contract_test
    async def test_W7_output_that_a_live_client_leaves_unread_delays_no_timeout(
        self, rig: Rig
    ) -> None:
        with pytest.raises(sandline.CommandTimeout):  # noqa: PT012
            async with rig.spawn("echo $$; exec cat /dev/zero", timeout=1) as process:
                pid = (await process.stdout.readline()).decode()
                await rig.wait_until_dead(pid.split())

    @waits
    @contract_test
    async def test_W7_a_timeout_is_neither_early_nor_rounded_up(self, rig: Rig) -> None:
        # A busy machine can delay either, so one right outcome of each is enough.
        seen: set[tuple[int, bool]] = set()
        for _ in range(3):
            calls = [rig.run("sleep 0.9", timeout=0.1), rig.run("sleep 1.1", timeout=1.99)]
            outcomes = await asyncio.gather(*calls, return_exceptions=True)
            seen |= {(n, isinstance(o, sandline.CommandTimeout)) for n, o in enumerate(outcomes)}
            if seen >= {(0, True), (1, False)}:
                break
        assert (0, True) in seen, "a command that overran a short timeout succeeded"
        assert (1, False) in seen, "a command that ended in time timed out"
