"""`sandline serve`."""

import asyncio
from typing import Any

import click

from sandline.cli import OpenSandbox, run_async, sandbox_options
from sandline_ssh._serve import defaults

_SECONDS = click.FloatRange(min=0, min_open=True)


@click.command(context_settings={"show_default": True})
@sandbox_options(required=True)
@click.option(
    "--authorized-keys", metavar="FILE", required=True, help="The public keys that may log in."
)
@click.option(
    "--host-key",
    metavar="FILE",
    required=True,
    help="The server's private key; created if missing.",
)
@click.option("--host", metavar="ADDRESS", default=defaults.HOST, help="Listen on this address.")
@click.option(
    "--port", metavar="N", type=click.IntRange(0, 65535), default=2222, help="0 picks a free port."
)
@click.option(
    "--max-sessions",
    metavar="N",
    type=click.IntRange(min=1),
    default=defaults.MAX_SESSIONS,
    help="The most commands and SFTP sessions at once, across all clients.",
)
@click.option(
    "--login-timeout",
    metavar="SECONDS",
    type=_SECONDS,
    default=defaults.LOGIN_TIMEOUT,
    help="Drop a connection that has not logged in within this time.",
)
@click.option(
    "--keepalive",
    metavar="SECONDS",
    type=_SECONDS,
    default=defaults.KEEPALIVE,
    help="Drop a client that is silent for four times this long.",
)
@click.option(
    "--max-spool",
    metavar="BYTES",
    type=click.IntRange(min=1),
    default=defaults.MAX_SPOOL,
    help="Temporary space for the files that SFTP clients have open.",
)
@click.option(
    "--allow-forwarding", is_flag=True, help="Let `ssh -L` reach ports on the sandbox's loopback."
)
def serve(open_sandbox: OpenSandbox, **settings: Any) -> None:
    """Offer a sandbox to ssh, scp, sftp, rsync and git."""
    from sandline_ssh._serve import keys, server  # imported late to keep --help fast

    # Fail on a bad file before creating a sandbox, which may cost money.
    keys.read_authorized_keys(settings["authorized_keys"])

    async def main() -> None:
        async with open_sandbox() as box, server.serve(box, **settings) as running:
            click.echo(f"Listening on {running.host} port {running.port}")
            click.echo(f"For known_hosts: {running.known_hosts}", nl=False)
            await asyncio.Event().wait()

    run_async(main())
