"""`sandline run --detach`, `sandline jobs` and `sandline attach`."""

import functools
import json
import math
import shlex
from collections.abc import Callable
from typing import Any

import click
from pydantic import TypeAdapter, ValidationError

from sandline._core.errors import Unsupported
from sandline._core.validation import Command
from sandline._core.values import Job
from sandline.cli._options import OpenSandbox, sandbox_options
from sandline.cli._output import echo_table
from sandline.cli._runner import run_async, run_for_status
from sandline.cli._stdio import show_output

_COMMAND_WIDTH = 60
_CHECK_SECONDS = 30
_ENDS_WITH_SANDBOX = (
    "a job ends with this sandbox, which lasts only as long as this command; use --detach on a "
    "machine or container that stays"
)


def detach_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `--detach` and its settings. The command gets them as `job`, or None without it."""

    @click.option("-d", "--detach", is_flag=True, help="Start it as a job, and print the job's id.")
    @click.option(
        "--max-output",
        metavar="SIZE",
        callback=_parse_size,
        help="How much of each stream a job keeps.  [default: 16M]",
    )
    @click.option(
        "--expiry",
        type=float,
        metavar="SECONDS",
        help="How long a job is kept after it has ended.  [default: a day]",
    )
    @functools.wraps(command)
    def with_job(detach: bool, max_output: int | None, expiry: float | None, **rest: Any) -> Any:
        given = {"max_output": max_output, "expiry": expiry}
        job = {name: value for name, value in given.items() if value is not None}
        if job and not detach:
            raise click.UsageError("--max-output and --expiry are for jobs; add --detach.")
        return command(job=job if detach else None, **rest)

    return with_job


def _parse_size(context: object, parameter: object, text: str | None) -> int | None:
    if text is None:
        return None
    from sandline._core.option_types import MemorySize  # which a plain `sandline run` does not need

    try:
        return TypeAdapter[int](MemorySize).validate_python(text)
    except ValidationError:
        raise click.BadParameter("give a size such as 500K or 64M.") from None


async def start_job(open_sandbox: OpenSandbox, command: Command, settings: dict[str, Any]) -> str:
    async with open_sandbox() as box:
        if "disposable" in box.capabilities:
            raise Unsupported(_ENDS_WITH_SANDBOX)
        job = await box.start(command, **settings)
    # A namespace ends too, although its workspace stays. With a short expiry, we cannot tell.
    if "link" not in box.capabilities and settings.get("expiry", math.inf) > _CHECK_SECONDS:
        async with open_sandbox() as box:
            if job.id not in [each.id for each in await box.jobs()]:
                raise Unsupported(f"the job is already gone: {_ENDS_WITH_SANDBOX}")
    return job.id


@click.command()
@sandbox_options()
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@click.option(
    "--remove", metavar="ID", multiple=True, help="Kill this job and forget it, instead of listing."
)
def jobs(open_sandbox: OpenSandbox, as_json: bool, remove: tuple[str, ...]) -> None:
    """List the jobs that `run --detach` started."""

    async def main() -> list[Job]:
        async with open_sandbox() as box:
            for name in remove:
                await box.remove_job(name)
            return await box.jobs()

    found = run_async(main())
    if as_json:
        listed = [job.model_dump(mode="json") for job in found]
        click.echo(json.dumps({"version": 1, "jobs": listed}, indent=2))
    elif not remove:
        echo_table(["ID", "STARTED", "STATUS", "COMMAND"], map(_row, found))


def _row(job: Job) -> list[str]:
    ended = "timed out" if job.timed_out else f"exited {job.returncode}"
    is_script = len(job.command) == 3 and job.command[:2] == ("/bin/sh", "-c")
    text = job.command[2] if is_script else shlex.join(job.command)
    return [
        job.id,
        f"{job.started.astimezone():%Y-%m-%d %H:%M:%S}",
        "lost" if job.lost else "running" if job.returncode is None else ended,
        text if len(text) <= _COMMAND_WIDTH else f"{text[: _COMMAND_WIDTH - 3]}...",
    ]


@click.command()
@sandbox_options()
@click.option("--terminate", is_flag=True, help="First kill the job and its descendants.")
@click.argument("job", metavar="ID")
def attach(open_sandbox: OpenSandbox, job: str, terminate: bool) -> int:
    """Show a job's output from the start, and follow it.

    Exits with the job's status, or 124 if it timed out. Ctrl-C leaves the job running.
    """

    async def main() -> int:
        async with open_sandbox() as box, box.attach(job) as process:
            if terminate:
                await process.terminate()
            await show_output(process)
            return await process.wait_status()

    return run_for_status(main())
