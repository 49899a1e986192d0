"""`python -m benchmarks.harnesses` times Sandline beside Harbor's and Inspect's own Docker code.

Everyone uses one private Docker daemon, and builds from the same Dockerfile.
"""

import asyncio
import os
import statistics
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from inspect_ai import Task, eval_async
from inspect_ai.dataset import Sample
from inspect_ai.scorer import match
from inspect_ai.solver import solver
from inspect_ai.util import sandbox

from benchmarks.measure import Row, expect
from tests.harbor.trials import outcome, run_trial, write_task
from tests.support import containers

# Inspect's own sandbox needs `timeout` at this path.
DOCKERFILE = f"""FROM {containers.BASH_IMAGE}
RUN mkdir -p /usr/bin /app && ln -s /bin/busybox /usr/bin/timeout
WORKDIR /app
"""
HARBOR = {"sandline": None, "Harbor": {"type": "docker", "import_path": None, "kwargs": {}}}
INSPECT = {"sandline": "sandline", "Inspect": "docker"}
ROUNDS, CALLS = 5, 10


def harbor_task(directory):
    files = {"environment/Dockerfile": DOCKERFILE}
    settings = "cpus = 1\nmemory_mb = 512"
    return write_task(directory, settings=settings, network="public", files=files)


async def harbor_exec(directory):
    task, row = harbor_task(directory), Row("short exec, Harbor", 0.1)

    def check(result):
        assert result.stdout == "hello\n"

    async def with_ours(ours):
        async def with_theirs(theirs):
            contenders = {
                "sandline": lambda: ours.exec("echo hello"),
                "Harbor": lambda: theirs.exec("echo hello"),
            }
            await row.race(contenders, ROUNDS, calls=CALLS, between=check)

        await run_trial(task, act=with_theirs, environment=HARBOR["Harbor"])

    await run_trial(task, "docker:", act=with_ours)
    return row


async def harbor_trial(directory):
    task = harbor_task(directory)

    async def trial(environment):
        return outcome(await run_trial(task, "docker:", environment=environment))

    contenders = {name: lambda each=each: trial(each) for name, each in HARBOR.items()}
    row = Row("whole small trial, Harbor", 0.8)
    return await row.race(contenders, ROUNDS, between=expect((1.0, None)))


async def evaluate(kind, commands, times):
    """Run one sample that reads its file `commands` times, and return its score."""

    @solver
    def read():
        async def solve(state, generate):
            for _ in range(commands):
                started = time.perf_counter()
                state.output.completion = (await sandbox().exec(["cat", "given"])).stdout
                times.append(time.perf_counter() - started)
            return state

        return solve

    sample = Sample("Read it.", target="42", files={"given": "42\n"})
    task = Task([sample], solver=read(), scorer=match(), sandbox="docker")
    [log] = await eval_async(task, model="mockllm/model", sandbox=kind, log_dir="../logs")
    assert not log.error, log.error.traceback
    return log.samples[0].scores["match"].value


async def inspect_exec(directory):
    (directory / "Dockerfile").write_text(DOCKERFILE)
    times = {name: [] for name in INSPECT}
    for _ in range(ROUNDS):
        for name, kind in INSPECT.items():
            assert await evaluate(kind, CALLS, times[name]) == "C"
    return Row("short exec, Inspect", 0.1, {n: statistics.median(t) for n, t in times.items()})


async def inspect_trial(directory):
    (directory / "Dockerfile").write_text(DOCKERFILE)
    contenders = {name: lambda kind=kind: evaluate(kind, 3, []) for name, kind in INSPECT.items()}
    row = Row("whole small trial, Inspect", 0.8)
    return await row.race(contenders, ROUNDS, between=expect("C"))


async def main():
    with containers.docker() as docker, tempfile.TemporaryDirectory() as scratch:
        docker.image_with_bash()
        os.environ |= docker.variables | {"SANDLINE_TARGET": "docker:", "XDG_DATA_HOME": scratch}
        os.environ |= {"HARBOR_TELEMETRY": "off", "INSPECT_DISPLAY": "none"}
        rows = []
        for case in (harbor_exec, harbor_trial, inspect_exec, inspect_trial):
            (directory := Path(scratch, case.__name__)).mkdir()
            with chdir(directory):
                rows.append(await case(directory))
    print(*rows, sep="\n")  # last, since Inspect prints a great deal


asyncio.run(main())
