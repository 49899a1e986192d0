"""`sandline agent` and `sandline trace`."""

import sys
from pathlib import Path
from typing import Any

import click

from sandline.cli import OpenSandbox, plain, read_prompt, run_async, sandbox_options
from sandline_agent._atif import as_atif
from sandline_agent._events import Event, RunResult
from sandline_agent._loop import run_agent
from sandline_agent._models import open_models, secrets_of
from sandline_agent._options import remove_keys_from_environ, run_options
from sandline_agent._show import Progress, describe
from sandline_agent._trace import read_trace


@click.command(context_settings={"show_default": True})
@sandbox_options(required=True)
@run_options
@click.option("--trace", type=click.Path(dir_okay=False), help="Record the run here, as JSONL.")
@click.argument("task")
def agent(
    open_sandbox: OpenSandbox,
    model: str,
    responder: str | None,
    quiet: bool,
    task: str,
    **settings: Any,
) -> int:
    """Let a model work on a task in a sandbox.

    A TASK of - is read from stdin. Progress goes to stderr and the answer to stdout.
    Exits with 0 if the run completed, 1 if it did not, or 125 if it could not start.
    """
    task = read_prompt(task)
    progress = Progress(lambda text: click.echo(text, err=True, nl=False))

    def show(event: Event) -> None:
        if not quiet or (isinstance(event, RunResult) and event.status != "completed"):
            progress.on_event(event)

    async def main() -> RunResult:
        async with open_models(model, responder) as (client, responder_client):
            remove_keys_from_environ(secrets_of(client, responder_client))
            async with open_sandbox() as box:
                return await run_agent(
                    task,
                    model=client,
                    sandbox=box,
                    responder=responder_client,
                    on_event=show,
                    on_text=progress.on_text if sys.stderr.isatty() and not quiet else None,
                    **settings,
                )

    result = run_async(main())
    if result.answer is None:
        return 1
    answer = plain(result.answer) if sys.stdout.isatty() else result.answer
    click.echo(answer.encode(), nl=not answer.endswith("\n"))
    return 0


@click.command()
@click.option("--full", is_flag=True, help="Shorten nothing, and show the model's reasoning.")
@click.option("--atif", is_flag=True, help="Write the run as a trajectory for Harbor's tools.")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="With --atif, write to this file, and put any images beside it.",
)
@click.argument("file", type=click.Path(dir_okay=False))
def trace(file: str, full: bool, atif: bool, output: Path | None) -> None:
    """Show a recorded run, or convert it to ATIF."""
    if output and not atif:
        raise click.UsageError("--output needs --atif.")
    events = read_trace(file)
    if output:
        if output.exists() and output.samefile(file):
            raise click.UsageError("--output names the trace itself; choose another file.")
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(as_atif(events, output.parent))
    elif atif:
        click.echo(as_atif(events, None), nl=False)
    else:
        _show(events, full)


def _show(events: list[Event], full: bool) -> None:
    for event in events:
        click.echo(describe(event, full=full))
    if not isinstance(events[-1], RunResult):
        click.echo("unfinished: the run was killed, or is still running")
