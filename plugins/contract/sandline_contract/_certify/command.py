"""The `sandline certify` command."""

from pathlib import Path

import click

from sandline import SandlineError
from sandline.cli import run_async


class _CouldNotRun(click.ClickException):
    exit_code = 2


class _Certify(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            message = error.format_message()
            if isinstance(error, click.NoSuchOption) and error.option_name == "--on":
                message = "the target needs no --on; write `sandline certify TARGET`."
            raise _CouldNotRun(f"{message} See `sandline certify --help`.") from None


@click.command(cls=_Certify)
@click.argument("target", required=False)
@click.option("--provider", metavar="NAME", help="Certify this provider instead of a target.")
@click.option("--via", metavar="TARGET", help="Reach the target through this sandbox.")
@click.option(
    "--json",
    "certificate_file",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Also write the certificate to this file.",
)
@click.option(
    "--long",
    is_flag=True,
    help="Add the slow and heavy tests: minutes-long commands, gigabytes, crowds.",
)
@click.option(
    "--require",
    metavar="CAPABILITY|ID|all",
    multiple=True,
    help="Refuse the certificate if this is missing or could not be checked in full.",
)
@click.option(
    "--only",
    metavar="ID|TEST",
    multiple=True,
    help="Run only this guarantee or test. A partial run never certifies a plugin.",
)
@click.option(
    "--timeout",
    type=click.IntRange(min=1),
    default=150,
    show_default=True,
    metavar="SECONDS",
    help="Fail any test that takes longer than this, or ten times this for those of --long.",
)
def certify(
    target: str | None,
    provider: str | None,
    via: str | None,
    certificate_file: Path | None,
    long: bool,
    require: tuple[str, ...],
    only: tuple[str, ...],
    timeout: int,
) -> int:
    """Test a target or a provider against the contract.

    Exits with 0 if it is certified, 1 if it is not, and 2 if the suite could not run.
    """
    from sandline_contract._certify import session  # pytest is slow to import

    if (target is None) == (provider is None):
        raise _CouldNotRun("name either a target, such as local, or --provider NAME")
    if certificate_file and not certificate_file.parent.is_dir():
        raise _CouldNotRun(f"there is no directory {certificate_file.parent}; create it first")
    try:
        candidate = session.Candidate(target, provider, via, "long" if long else "ordinary")
        certificate = run_async(session.certify(candidate, only, require, timeout))
        click.echo(session.report(candidate, certificate, only))
        if certificate_file:
            certificate_file.write_text(certificate.model_dump_json(indent=2) + "\n", "utf-8")
    except (SandlineError, OSError) as error:
        raise _CouldNotRun(str(error)) from error
    return 0 if certificate.certified else 1
