"""`sandline mcp`."""

from typing import Any

import click

from sandline.cli import OpenSandbox, env_option, run_async, sandbox_options


@click.command()
@sandbox_options(required=True)
@env_option
@click.option("--cwd", metavar="DIR", help="Start the tools in this directory of the sandbox.")
@click.option(
    "--command-timeout",
    type=click.FloatRange(min=0, min_open=True),
    metavar="SECONDS",
    help="Time limit for each shell command.  [default: 600]",
)
@click.option(
    "--max-tool-output",
    type=click.IntRange(min=100),
    metavar="BYTES",
    help="Truncate tool results that are longer than this.  [default: 30000]",
)
@click.option(
    "--images/--no-images",
    default=True,
    help="Whether read_file returns images. Turn it off for a text-only model.",
)
def mcp(open_sandbox: OpenSandbox, images: bool, **settings: Any) -> int:
    """Serve a sandbox's shell, files and jobs to an MCP client.

    The client starts this command, and talks to it on stdin and stdout. The sandbox is closed when
    the client exits. Exits with 125 if the sandbox could not be opened.
    """
    from sandline_mcp._server import serve  # slow, and `sandline --help` loads this module

    given = {name: value for name, value in settings.items() if value is not None}
    return run_async(serve(open_sandbox, images, given))
