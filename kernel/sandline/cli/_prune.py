"""`sandline prune`."""

from collections.abc import Callable
from contextlib import nullcontext, suppress

import click

from sandline._connect import connect
from sandline._core import discovery
from sandline._core.errors import ConnectFailed, PluginError, Unsupported
from sandline._core.hookspecs import sandline_prune
from sandline._core.target import Target
from sandline._core.tasks import logger
from sandline._sandbox.transports import PruneRequest, load_transport
from sandline.cli._output import plain
from sandline.cli._runner import run_async


@click.command()
@click.option("--on", metavar="TARGET", help="The engine, such as podman:. By default, each one.")
@click.option("--via", metavar="TARGET", help="Reach the engine through this sandbox.")
@click.option("--dry-run", is_flag=True, help="List what would be removed, and remove nothing.")
@click.option("--images", is_flag=True, help="Also remove built images and kept snapshots.")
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
        targets = _prunable_transports() if on is None else [on]
        for target in targets:
            try:
                await _prune_target(target, via, report, dry_run=dry_run, images=images)
            except ConnectFailed as error:
                failures.append(error)
            except Unsupported as error:  # such as namespaces, on macOS
                if on is not None:
                    raise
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


def _prunable_transports() -> list[str]:
    """The installed transports that have `sandline_prune`."""
    names = []
    for entry in discovery.installed("transport"):
        with suppress(PluginError):  # `sandline plugins` reports a broken one
            if hasattr(discovery.load("transport", entry.name), sandline_prune.__name__):
                names.append(entry.name)
    return names


async def _prune_target(
    target: str, via: str | None, report: Callable[[str], None], *, dry_run: bool, images: bool
) -> None:
    place, query = Target.parse(target)
    transport, settings = await load_transport(place, query, via is not None)
    if not hasattr(discovery.load("transport", place.scheme), sandline_prune.__name__):
        raise Unsupported(
            f"{place.scheme} targets cannot be pruned; name an engine, as in --on docker:, and "
            "another machine with --via"
        )
    async with connect(via, keep_background=True) if via else nullcontext() as host:
        request = PruneRequest(
            target=place, options=settings, via=host, report=report, dry_run=dry_run, images=images
        )
        await transport.call(sandline_prune, request)
