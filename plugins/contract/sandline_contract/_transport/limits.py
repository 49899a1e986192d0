"""W8: running short of something, and commands that harm what runs them.

The machine may be shared. So these tests harm only their own client, and processes that Sandline's
launcher started for a connection of theirs.
"""

import asyncio
import json
from contextlib import suppress

import sandline
from sandline_contract._data import KIB, random_bytes
from sandline_contract._rig import Rig, assert_same, contract_test
from sandline_contract._skips import not_checked

_BOUND_SECONDS = 60
_PARENT_IS_OURS = "grep -aqE 'SANDLINE_[0-9a-f]+=(launcher|worker)' /proc/$PPID/environ"

# Runs more commands at once than it may have descriptors for, and prints how each ended.
_CLIENT = """
import os, resource
async def main(box):
    async def run():
        try:
            result = await box.run("cat; exit 3", input="hello")
        except sandline.SandlineError:
            return "error"
        return f"{result.returncode} {result.stdout.decode()}"

    await run()  # Python needs descriptors for imports
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    os.close(lowest_free := os.dup(1))
    resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free + 1, limits[1]))
    short = await asyncio.gather(*(run() for _ in range(4)))
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    print(json.dumps([short, await run()]), flush=True)
"""


async def _need_own_parent(rig: Rig) -> None:
    if (await rig.run(_PARENT_IS_OURS)).returncode:
        not_checked("a command's parent process may serve other clients, so it is left alone")


async def _assert_right_or_error(box: sandline.Sandbox, first: str) -> None:
    """Run `first` and then copy some input. That must succeed or raise, and not hang."""
    data = random_bytes(200 * KIB)
    call = asyncio.create_task(box.run(f"{first}; cat; exit 3", input=data))
    try:
        await asyncio.wait([call], timeout=_BOUND_SECONDS)
        assert call.done(), f"a call hung for {_BOUND_SECONDS} s after {first!r}"
    finally:
        call.cancel()
    with suppress(sandline.SandlineError):
        assert call.result().returncode == 3, f"status {call.result().returncode} after {first!r}"
        assert_same(call.result().stdout, data)


class Limits:
    @contract_test
    async def test_W8_a_command_that_kills_its_parent_gets_no_false_result(self, rig: Rig) -> None:
        await _need_own_parent(rig)
        await _assert_right_or_error(rig.box, f"{_PARENT_IS_OURS} && kill -KILL $PPID")
        assert await rig.sh("echo next") == "next"

    @contract_test
    async def test_W8_a_launcher_without_descriptors_gives_no_false_result(self, rig: Rig) -> None:
        await _need_own_parent(rig)
        if not await rig.succeeds("command -v prlimit"):
            not_checked("the sandbox has no prlimit")
        # A connection of its own, which may be unusable afterwards.
        with suppress(sandline.ConnectionLost):
            async with rig.connect() as box:
                starve = f"{_PARENT_IS_OURS} && prlimit --pid $PPID --nofile=4:"
                await _assert_right_or_error(box, starve)
                await _assert_right_or_error(box, "true")

    @contract_test
    async def test_W8_a_client_without_descriptors_gets_no_false_result(self, rig: Rig) -> None:
        async with rig.client(_CLIENT) as client:
            report, _ = await client.communicate()
        short, afterwards = json.loads(report)
        assert set(short) <= {"3 hello", "error"}, short
        assert afterwards == "3 hello"
