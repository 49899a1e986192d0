"""Operations that exhaust or destroy what they can. They run only in a container with limits.

Files move meanwhile, which the Python launcher must manage without starting a process.
"""

import sandline
from sandline.plugin import together
from tests.soak import census
from tests.soak.lanes import PROCESS_LIMIT
from tests.soak.operations import read, same, write

# Only a sandbox that Sandline made has this, so a mistake in a lane cannot harm the machine.
_IF_CONTAINED = "[ -d /dev/.sandline ] || exit; "
_KILLS = (
    "kill -9 -1",
    "kill -9 -1; kill -9 -1",
    "kill -TERM -1",
    "kill -HUP -1",
    "killall -9 cat sleep python python3",
)


async def _run_while_files_move(trial, script):
    results = []

    async def run():
        results.append(await trial.box.run(trial.once(_IF_CONTAINED + script), cwd=trial.directory))

    await together(run(), write(trial), read(trial))
    return results[0]


async def kill_everything(trial):
    status = trial.dice.randrange(256)
    script = (
        f"echo before; {{ {trial.dice.choice(_KILLS)}; }} 2>/dev/null; echo after; exit {status}"
    )
    result = await _run_while_files_move(trial, script)
    same(result.stdout, b"before\nafter\n", "stdout")
    assert result.returncode == status, f"false status {result.returncode}, not {status}"


async def exhaust_memory(trial):
    result = await _run_while_files_move(trial, """exec awk 'BEGIN { for (s = "x";;) s = s s }'""")
    assert result.returncode == 137, f"false status {result.returncode}, not that of a kill"
    assert result.oom_killed is not False, "it denies that the memory limit killed the command"


async def exhaust_processes(trial):
    """The subshell ends when a fork fails, which leaves room for one command and no more."""
    storm = trial.dice.choice(["sleep 9999", "setsid sleep 9999", "env -i sleep 9999"])
    script = f"{_IF_CONTAINED}(while :; do {storm} & done) 2>/dev/null; echo full; read -r _"
    refusals = []

    async def echo(data):
        try:
            result = await trial.box.run(["cat"], input=data, cwd=trial.directory)
        except sandline.ConnectFailed as error:
            refusals.append(error)
        else:
            same(result.stdout + result.stderr, data, "the output at the process limit")
            assert result.returncode == 0, f"false status {result.returncode} at the process limit"

    async with trial.box.spawn(trial.once(script), cwd=trial.directory) as process:
        same(await process.stdout.readline(), b"full\n", "the first line")
        crowd = len(census.processes_in(trial.directory))
        assert PROCESS_LIMIT / 2 < crowd < PROCESS_LIMIT, f"{crowd} processes do not fill it"
        await together(write(trial), read(trial), *(echo(trial.data()) for _ in range(3)))
    return "no room to start" if refusals else None


WEIGHTS = {kill_everything: 2, exhaust_processes: 2, exhaust_memory: 1}
