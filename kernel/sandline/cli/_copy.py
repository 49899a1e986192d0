"""`sandline put` and `sandline get`."""

import os
import posixpath
import re
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import click

from sandline._core.requests import Progress
from sandline._core.values import Transfer
from sandline.cli._options import OpenSandbox, sandbox_options, user_option
from sandline.cli._output import plain
from sandline.cli._runner import run_async

_AS_FOR_SCP = re.compile(r"[\w.-]+(@[\w.-]+:|://)")


@click.command()
@sandbox_options()
@user_option
@click.option("--no-atomic", is_flag=True, help="Overwrite in place if renaming is impossible.")
@click.argument("source")
@click.argument("destination")
def put(
    open_sandbox: OpenSandbox, user: str | None, no_atomic: bool, source: str, destination: str
) -> None:
    """Copy a file or a directory into the sandbox, verified.

    A directory's contents are merged into DESTINATION. A file goes inside DESTINATION if that is
    a directory or ends in a slash.
    """

    async def main() -> None:
        total = os.path.getsize(source) if os.path.isfile(source) else None
        async with open_sandbox() as box:
            with _progress_bar(source, total) as progress:

                def upload(to: str) -> Awaitable[Transfer]:
                    return box.upload(
                        source, to, atomic=not no_atomic, user=user, progress=progress
                    )

                transfer = await _copy(upload, source, destination)
        _report(transfer)

    run_async(main())


@click.command()
@sandbox_options()
@user_option
@click.argument("source")
@click.argument("destination")
def get(open_sandbox: OpenSandbox, user: str | None, source: str, destination: str) -> None:
    """Copy a file or a directory out of the sandbox, verified.

    A directory's contents are merged into DESTINATION. A file goes inside DESTINATION if that is
    a directory or ends in a slash.
    """

    async def main() -> None:
        async with open_sandbox() as box:
            with _progress_bar(source, None) as progress:

                def download(to: str) -> Awaitable[Transfer]:
                    return box.download(source, to, user=user, progress=progress)

                transfer = await _copy(download, source, destination)
        _report(transfer)

    run_async(main())


async def _copy(
    copy_to: Callable[[str], Awaitable[Transfer]], source: str, destination: str
) -> Transfer:
    if "-" in (source, destination):
        raise click.UsageError(
            "- does not mean stdin or stdout here; to stream, use `sandline run -- cat FILE`."
        )
    if _AS_FOR_SCP.match(source) or _AS_FOR_SCP.match(destination):
        raise click.UsageError(
            "a path cannot include a host; name the sandbox with --on, as in --on ssh://user@host, "
            "or put ./ before a file that is really named so."
        )
    try:
        return await copy_to(destination)
    except IsADirectoryError as error:
        if error.filename != destination:  # a conflict deeper in a tree
            raise
        return await copy_to(posixpath.join(destination, posixpath.basename(source)))


@contextmanager
def _progress_bar(name: str, total: int | None) -> Iterator[Progress | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task(plain(name), total=total)
        yield lambda moved: bar.update(task, completed=moved)


def _report(transfer: Transfer) -> None:
    if sys.stderr.isatty():
        files = "1 file" if transfer.files == 1 else f"{transfer.files:,} files"
        click.echo(f"{files}, {transfer.size:,} bytes, verified", err=True)
