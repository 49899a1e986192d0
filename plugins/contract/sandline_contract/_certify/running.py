"""Runs tests in a child process. If it hangs or dies, a new child runs the remaining tests."""

import asyncio
import json
import os
import sys
import tempfile
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, closing
from pathlib import Path
from typing import Any

from sandline import SandlineError
from sandline.plugin import together, uninterrupted
from sandline_contract._certify.certificate import Check

_START_SECONDS = 120
_CLEAN_UP_SECONDS = 15
"""How long a test that has timed out may spend cleaning up before its process is killed."""
# The user's environment must not change what runs. PYTHONOPTIMIZE would remove the assertions.
_ENV_OVERRIDES = dict.fromkeys(["PYTEST_ADDOPTS", "PYTEST_PLUGINS", "PYTHONOPTIMIZE"], "") | {
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"
}


def _pytest_command(kind: str, tests: list[str], scratch: Path) -> list[str]:
    here = Path(__file__).parent
    return [
        *(sys.executable, "-P", "-m", "pytest", "-p", f"{__package__}.child", "-s", "--tb=no"),
        *("-c", os.devnull, "--noconftest", "-p", "no:cacheprovider", "--import-mode=importlib"),
        *("--rootdir", str(here), "--basetemp", str(scratch / "tests")),
        *(f"{here}/child.py::Test{kind.title()}::{test}" for test in tests),
    ]


async def run_tests(
    job: dict[str, Any], suite: type, tests: list[str], on_start: Callable[[str], object]
) -> dict[str, Check]:
    """The tests that mostly wait run beside the others, in children of their own."""
    checks: dict[str, Check] = {}

    async def run(share: list[str]) -> None:
        while left := [test for test in share if test not in checks]:
            with tempfile.TemporaryDirectory(prefix="sandline-certify-") as scratch:
                async with aclosing(_child(job, left, Path(scratch), on_start)) as outcomes:
                    async for check in outcomes:
                        checks[check.test] = check

    queues: dict[str, list[str]] = {}
    for test in tests:
        queue = getattr(getattr(suite, test.partition("[")[0]), "queue", "")
        queues.setdefault(queue, []).append(test)
    await together(*map(run, queues.values()))
    return checks


async def _child(
    job: dict[str, Any], tests: list[str], scratch: Path, on_start: Callable[[str], object]
) -> AsyncGenerator[Check, None]:
    """Run tests in one child process. Yield at least one check, or raise."""
    reading, writing = os.pipe()
    log, events = scratch / "log", asyncio.StreamReader()
    job = job | {"events": writing}
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(events), os.fdopen(reading, "rb")
    )
    with closing(transport), os.fdopen(writing, "wb") as write_end, log.open("wb") as output:
        child = await asyncio.create_subprocess_exec(
            *_pytest_command(job["kind"], tests, scratch),
            stdin=asyncio.subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=[writing],
            env=os.environ
            | _ENV_OVERRIDES
            | {"HYPOTHESIS_STORAGE_DIRECTORY": str(scratch / "hypothesis")},
        )
        write_end.close()
        current, finished, problem = None, 0, "the process that ran it died"
        try:
            assert child.stdin
            # The job goes on stdin rather than in argv, because the target may hold a secret.
            child.stdin.write(json.dumps(job).encode())
            child.stdin.close()
            limit = _START_SECONDS
            while finished < len(tests) and (
                line := await asyncio.wait_for(events.readline(), limit)
            ):
                event = json.loads(line)
                limit = event.get("seconds", job["timeout"]) + _CLEAN_UP_SECONDS
                if current := event.get("started"):
                    on_start(current)
                else:
                    finished += 1
                    yield Check.model_validate(event["check"])
        except TimeoutError:
            problem = f"it hung for {limit - _CLEAN_UP_SECONDS:g} s, and could not be cancelled"
        finally:
            if child.returncode is None:
                # This leaves no commands running: a transport must kill those of a dead client.
                child.kill()
            await uninterrupted(child.wait())
    if current:
        yield Check(test=current, status="failed", detail=f"got: {problem}")
    elif not finished:
        output_tail = log.read_text(errors="replace").strip()[-400:]
        raise SandlineError(f"the suite did not start; its output was {output_tail!r}")
