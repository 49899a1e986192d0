"""`sandline agent` and `sandline trace`."""

import ctypes
import os
import sys
from contextlib import AsyncExitStack
from typing import Any

import click

import sandline
from sandline.cli import OpenSandbox, env_option, plain, run_async, sandbox_options
from sandline_agent._events import Event, RunResult
from sandline_agent._loop import run_agent
from sandline_agent._prices import Prices
from sandline_agent._show import describe
from sandline_agent._trace import read_trace

_POSITIVE = click.FloatRange(min=0, min_open=True)


def _parse_prices(context: object, parameter: object, text: str | None) -> Prices | None:
    if text is None:
        return None
    try:
        pairs = [pair.split("=") for pair in text.split(",")]
        return Prices.model_validate({name.strip(): rate.strip() for name, rate in pairs})
    except ValueError:
        raise click.BadParameter(
            "write USD for a million tokens, as in input=0.3,output=2.5,cached=0.03."
        ) from None


def _forget(variable: str) -> None:
    """Unset a variable, and blank the original, which /proc/PID/environ would go on showing."""
    if sys.platform == "linux":
        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_void_p
        if address := getenv(os.fsencode(variable)):
            ctypes.memset(address, 0, len(ctypes.string_at(address)))
    del os.environ[variable]


@click.command(context_settings={"show_default": True})
@sandbox_options(required=True)
@click.option("--model", required=True, metavar="PROVIDER:NAME", help="The model to ask.")
@click.option("--system", metavar="TEXT", help="Standing instructions for the model.")
@click.option("--trace", type=click.Path(dir_okay=False), help="Record the run here, as JSONL.")
@click.option("--max-steps", type=click.IntRange(min=1), default=100, help="Limit the replies.")
@click.option("--timeout", type=_POSITIVE, metavar="SECONDS", help="Limit the whole run.")
@click.option("--max-cost", type=_POSITIVE, metavar="USD", help="Ask no more once this is spent.")
@click.option(
    "--prices",
    metavar="input=USD,output=USD",
    callback=_parse_prices,
    help="Your own prices for a million tokens; also cached= and cache_write=.",
)
@click.option(
    "--command-timeout", type=_POSITIVE, default=600, metavar="SECONDS", help="Limit each command."
)
@click.option(
    "--max-tool-output",
    type=click.IntRange(min=100),
    default=30_000,
    metavar="BYTES",
    help="Cut longer tool results.",
)
@click.option(
    "--malformed-retries",
    type=click.IntRange(min=0),
    default=0,
    help="Ask again after a malformed call, this often in a row.",
)
@click.option(
    "--responder", metavar="PROVIDER:NAME", help="A model that says whether to go on after a stop."
)
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
@env_option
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
    if task == "-":
        try:
            task = sys.stdin.buffer.read().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise click.UsageError("The task on stdin is not UTF-8; save it as that.") from None

    def show(event: Event) -> None:
        if not quiet or (isinstance(event, RunResult) and event.status != "completed"):
            click.echo(describe(event), err=True)

    async def main() -> RunResult:
        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(sandline.open_model(model))
            judge = None
            if responder:
                judge = await stack.enter_async_context(sandline.open_model(responder))
            # The models hold their keys by now. The sandbox opens without them, so that not
            # even a transport's own helper processes inherit one.
            for name in (client.secrets | (judge or client).secrets).variables():
                _forget(name)
            box = await stack.enter_async_context(open_sandbox())
            return await run_agent(
                task, model=client, sandbox=box, responder=judge, on_event=show, **settings
            )

    result = run_async(main())
    if result.answer is None:
        return 1
    answer = plain(result.answer) if sys.stdout.isatty() else result.answer
    click.echo(answer.encode(), nl=not answer.endswith("\n"))
    return 0


@click.command()
@click.option("--full", is_flag=True, help="Shorten nothing, and show the model's reasoning.")
@click.argument("file", type=click.Path(dir_okay=False))
def trace(file: str, full: bool) -> None:
    """Show a recorded run."""
    events = read_trace(file)
    for event in events:
        click.echo(describe(event, full=full))
    if not isinstance(events[-1], RunResult):
        click.echo("unfinished: the run was killed, or is still going")
