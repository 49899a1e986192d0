"""W9: whether the memory limit killed a command."""

from sandline_contract._excuses import not_checked
from sandline_contract._rig import MIB, Rig, contract_test

# It keeps a line that never ends, so it takes memory until it is killed.
_HOG = "tail /dev/zero"
_LIMIT = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null; :"


async def _need_small_limit(rig: Rig) -> None:
    """Only in a sandbox of our own is it safe to use up the memory."""
    if "disposable" not in rig.box.capabilities or not rig.option("memory"):
        not_checked("the target makes no sandbox with the option memory")
    limit = await rig.sh(_LIMIT)
    if not limit.isdecimal() or int(limit) > 1024 * MIB:
        not_checked("the sandbox shows no memory limit of 1 GiB or less")


class Memory:
    @contract_test
    async def test_W9_another_kill_is_not_blamed_on_memory(self, rig: Rig) -> None:
        for script in ("true", "exit 137", "kill -9 $$"):
            assert (await rig.run(script)).oom_killed is not True, script

    @contract_test
    async def test_W9_a_command_that_the_limit_kills_is_never_cleared(self, rig: Rig) -> None:
        await _need_small_limit(rig)
        for script in (f"exec {_HOG}", f"{_HOG}; true"):
            assert (await rig.run(script)).oom_killed is not False, script
        assert (await rig.run("kill -9 $$")).oom_killed is not True

    @contract_test
    async def test_W9_another_commands_victim_is_not_blamed_on_this_one(self, rig: Rig) -> None:
        await _need_small_limit(rig)
        await rig.sh("mkfifo go over")
        for ending in ("true", "kill -9 $$"):
            await rig.sh(f"(read x <go; {_HOG}; echo >over) >/dev/null 2>&1 &")
            result = await rig.run(f"echo >go; read x <over; {ending}")
            assert result.oom_killed is not True, ending
