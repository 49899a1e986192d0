"""`sandline prune`."""

import click

from sandline._connect import find_prunable, prune_target
from sandline._errors import ConnectFailed, Unsupported
from sandline._tasks import logger
from sandline.cli._output import plain
from sandline.cli._runner import run_async


@click.command()
@click.option("--on", metavar="TARGET", help="The engine, such as podman:. By default, each one.")
@click.option("--via", metavar="TARGET", help="Reach the engine through this sandbox.")
@click.option("--dry-run", is_flag=True, help="List what would be removed, and remove nothing.")
@click.option("--images", is_flag=True, help="Also remove the images that Sandline built.")
def prune(on: str | None, via: str | None, dry_run: bool, images: bool) -> None:
    """List and remove what dead clients left behind.

    It touches only what Sandline made and no live client uses.
    """
    verb = "would remove" if dry_run else "removed"
    found: list[str] = []

    def report(item: str) -> None:
        found.append(item)
        click.echo(f"{verb} {plain(item)}")

    async def main() -> None:
        failures: list[Exception] = []
        targets = [on] if on else find_prunable()
        for target in targets:
            try:
                await prune_target(target, via, report, dry_run=dry_run, images=images)
            except ConnectFailed as error:
                failures.append(error)
        if not targets:
            raise Unsupported("no installed transport leaves anything to prune")
        # Few machines have every engine, so one that answers is enough.
        if len(failures) == len(targets):
            raise ConnectFailed("; ".join(map(str, failures)))
        for failure in failures:
            logger.warning("skipped an engine: %s", failure)

    run_async(main())
    if not found:
        click.echo("nothing to remove")
