"""`sandline batch`."""

import asyncio
import itertools
import resource
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from typing import Any, get_args

import click

from sandline import SandlineError
from sandline.cli import plain, run_async
from sandline.plugin import Target
from sandline_agent._batch import digests, on_ray, report
from sandline_agent._batch.run import Attempt, Batch, Changed
from sandline_agent._batch.settings import ModelErrors, Settings
from sandline_agent._batch.store import open_store
from sandline_agent._batch.targets import locate_paths
from sandline_agent._batch.tasks import read_tasks, resolve_in_place
from sandline_agent._batch.worker import Executor, open_worker
from sandline_agent._limits import Limits
from sandline_agent._options import remove_keys_from_environ, run_options

_OPEN_FILES_PER_TASK = 64


class _Batch(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # In `--ray tasks.jsonl`, the file is the TASKS argument, not Ray's address.
        for index, (word, following) in enumerate(itertools.pairwise(args)):
            if word == "--ray" and Path(following).is_file():
                args[index] = "--ray="
        return super().parse_args(ctx, args)


@click.command(cls=_Batch, context_settings={"show_default": True})
@click.option("--on", metavar="TARGET", help="The sandbox for tasks that have no target.")
@click.option("--via", metavar="TARGET", help="Reach every sandbox through this one.")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="The directory for results and traces. For tasks.jsonl, the default is tasks.results.",
)
@click.option(
    "-j", "--concurrency", type=click.IntRange(min=1), default=4, help="How many tasks run at once."
)
@click.option(
    "-n",
    "--attempts",
    type=click.IntRange(min=1),
    default=1,
    help="How many times to try each task.",
)
@click.option(
    "--model-errors",
    type=click.Choice(get_args(ModelErrors)),
    default="score",
    help="Whether a run that the model itself breaks is scored, or counts as a provider's failure.",
)
@click.option("--retry-failed", is_flag=True, help="Also rerun the tasks that failed.")
@click.option(
    "--changed",
    type=click.Choice(get_args(Changed)),
    default="refuse",
    help="What to do about rows whose task or settings have changed.",
)
@click.option(
    "--ray",
    is_flag=False,
    flag_value="",
    metavar="[ADDRESS]",
    help="Run on this Ray cluster, or on a new local Ray instance.",
)
@run_options
@click.argument("tasks", type=click.Path(dir_okay=False, path_type=Path))
def batch(
    tasks: Path,
    on: str | None,
    output: Path | None,
    concurrency: int,
    retry_failed: bool,
    changed: Changed,
    ray: str | None,
    quiet: bool,
    **options: Any,
) -> int:
    """Run and score a file of tasks. Run the same command again to resume.

    Each line of TASKS is like {"id": "a", "prompt": "...", "check": "test -e done"}.
    Exits with 0 if no task failed, whatever the scores; 1 if some did; or 125 if the batch could
    not start or continue.
    """
    for target in filter(None, [on, options["via"]]):
        Target.parse(target)
    on = on and locate_paths(on, Path())
    limits = Limits.checked(**{name: options.pop(name) for name in Limits.model_fields})
    settings = Settings(limits=limits, **options)
    listed = read_tasks(tasks, on)
    directory = output or tasks.with_suffix(".results")
    task_digests = digests.task_digests(listed, directory)
    if ray is None:
        _raise_open_file_limit(
            min(concurrency, len(listed) * settings.attempts) * _OPEN_FILES_PER_TASK
        )

    async def main() -> int:
        open_executor = _open_local_worker if ray is None else on_ray.open_ray_worker
        async with open_executor(settings) as executor:
            digest = digests.settings_digest(settings, executor.endpoint)
            with open_store(directory) as store:
                resolved = resolve_in_place(listed, on)
                job = Batch(resolved, on, task_digests, digest, executor, store, settings)
                await _run(job, await job.prepare(retry_failed, changed), concurrency, quiet)
        rows = job.rows
        out_of_date = sum(bool(job.change_in(row)) for row in rows)
        unused = sum(row.attempt > settings.attempts for row in store.rows.values())
        summary = report.summary(rows, settings.attempts, out_of_date, unused)
        click.echo(f"{summary}\nresults  {plain(str(store.path))}")
        return int(any(row.failed for row in rows))

    with nullcontext() if ray is None else on_ray.connected(ray):
        return run_async(main())


@asynccontextmanager
async def _open_local_worker(settings: Settings) -> AsyncIterator[Executor]:
    async with open_worker(settings) as worker:
        remove_keys_from_environ(worker.secrets)
        yield worker


async def _run(job: Batch, pending: list[Attempt], concurrency: int, quiet: bool) -> None:
    total, repeats = len(job.attempts), job.settings.attempts > 1

    def state() -> str:
        what = "attempts" if repeats else "tasks"
        return f"{len(job.rows):,} of {total:,} {what} are in {plain(str(job.store.path))}"

    done = total - len(pending)
    if done and not quiet:
        click.echo(state(), err=True)
    try:
        with report.progress(done, total, quiet) as show:
            await job.run(pending, concurrency, show)
    except OSError as error:
        why = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error
        raise SandlineError(
            f"{why}; {state()}; fix that, then rerun the command to resume"
        ) from None
    except asyncio.CancelledError:
        click.echo(f"sandline: stopped; {state()}; rerun the command to resume", err=True)
        raise


def _raise_open_file_limit(wanted: int) -> None:
    """Raise the open-file limit. Hitting it would fail an agent's commands and lower its score."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        if 0 <= hard < wanted:
            raise click.UsageError(
                f"That many tasks at once need {wanted:,} open files, and `ulimit -Hn` is "
                f"{hard:,}; raise it, or lower --concurrency."
            )
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
