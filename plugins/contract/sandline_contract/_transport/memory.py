"""W9: whether the memory limit killed a command."""

from sandline_contract._data import MIB
from sandline_contract._rig import Rig, contract_test
from sandline_contract._skips import not_checked

# tail buffers the last line, and /dev/zero has no newline, so it allocates until it is killed.
_EXHAUST_MEMORY = "tail /dev/zero"
_LIMIT = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null; :"


async def _need_small_limit(rig: Rig) -> None:
    """Skip unless it is safe to exhaust memory: the sandbox is disposable, with a small limit."""
    if "disposable" not in rig.box.capabilities or not rig.option("memory"):
        not_checked("the target does not create a sandbox with the memory option set")
    limit = await rig.sh(_LIMIT)
    if not limit.isdecimal() or int(limit) > 1024 * MIB:
        not_checked("the sandbox's cgroup shows no memory limit of 1 GiB or less")


class Memory:
    @contract_test
    async def test_W9_another_kill_is_not_blamed_on_memory(self, rig: Rig) -> None:
        for script in ("true", "exit 137", "kill -9 $$"):
            assert (await rig.run(script)).oom_killed is not True, script

    @contract_test
    async def test_W9_a_command_that_the_limit_kills_is_never_cleared(self, rig: Rig) -> None:
        await _need_small_limit(rig)
        for script in (f"exec {_EXHAUST_MEMORY}", f"{_EXHAUST_MEMORY}; true"):
            assert (await rig.run(script)).oom_killed is not False, script
        assert (await rig.run("kill -9 $$")).oom_killed is not True

    @contract_test
    async def test_W9_another_commands_victim_is_not_blamed_on_this_one(self, rig: Rig) -> None:
        await _need_small_limit(rig)
        await rig.sh("mkfifo go over")
        for ending in ("true", "kill -9 $$"):
            neighbour = f"read x <go; {_EXHAUST_MEMORY}; echo >over; exec sleep 300"
            await rig.sh(f"({neighbour}) >/dev/null 2>&1 &")
            result = await rig.run(f"echo >go; read x <over; {ending}")
            assert result.oom_killed is not True, ending
