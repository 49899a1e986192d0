"""`sandline run`."""

from typing import Any

import click

from sandline.cli._command_argument import TakesCommand
from sandline.cli._jobs import detach_options, start_job
from sandline.cli._options import OpenSandbox, cwd_option, env_option, sandbox_options, user_option
from sandline.cli._ports import port_options
from sandline.cli._runner import run_async, run_for_status
from sandline.cli._stdio import attach


@click.command(cls=TakesCommand)
@sandbox_options()
@port_options
@click.option(
    "--timeout",
    type=float,
    metavar="SECONDS",
    help="Kill the command and its descendants after this long.",
)
@env_option
@cwd_option
@user_option
@detach_options
@click.argument("command", nargs=-1, required=True)
def run(
    open_sandbox: OpenSandbox,
    command: str | tuple[str, ...],
    job: dict[str, Any] | None,
    **settings: Any,
) -> int:
    """Run a command, streaming its input and output.

    Several words are a program and its arguments; a single word is a script for `sh -c`.
    Exits with the command's status, 124 after a timeout, or 125 if Sandline itself failed.
    """
    if settings["timeout"] is not None and not settings["timeout"] > 0:
        raise click.BadParameter("give a positive number of seconds.", param_hint="--timeout")
    if job is not None:
        click.echo(run_async(start_job(open_sandbox, command, settings | job)))
        return 0

    async def main() -> int:
        async with open_sandbox() as box, box.spawn(command, **settings) as process:
            return await attach(process)

    return run_for_status(main())
