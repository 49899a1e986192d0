"""`sandline run`."""

import signal

import click

from sandline._core.errors import CommandTimeout
from sandline.cli._command_argument import TakesCommand
from sandline.cli._options import OpenSandbox, cwd_option, env_option, sandbox_options, user_option
from sandline.cli._runner import run_async
from sandline.cli._stdio import attach


class _TimedOut(click.ClickException):
    exit_code = 124


@click.command(cls=TakesCommand)
@sandbox_options()
@click.option(
    "--timeout",
    type=float,
    metavar="SECONDS",
    help="Kill the command and its descendants after this long.",
)
@env_option
@cwd_option
@user_option
@click.argument("command", nargs=-1, required=True)
def run(
    open_sandbox: OpenSandbox,
    timeout: float | None,
    env: dict[str, str],
    cwd: str | None,
    user: str | None,
    command: str | tuple[str, ...],
) -> int:
    """Run a command, streaming its input and output.

    Several words are a program and its arguments; a single word is a script for `sh -c`.
    Exits with the command's status, 124 after a timeout, or 125 if Sandline itself failed.
    """
    if timeout is not None and not timeout > 0:
        raise click.BadParameter("give a positive number of seconds.", param_hint="--timeout")

    async def main() -> int:
        async with (
            open_sandbox() as box,
            box.spawn(command, timeout=timeout, env=env, cwd=cwd, user=user) as process,
        ):
            return await attach(process)

    try:
        return run_async(main())
    except CommandTimeout as error:
        raise _TimedOut(f"{error} and was ended") from None
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
