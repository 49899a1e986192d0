"""`sandline plugins`."""

import json
import sys
from contextlib import redirect_stdout
from typing import get_args

import click

from sandline._core import discovery
from sandline._core.errors import PluginError
from sandline.cli._output import echo_table


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
def plugins(as_json: bool) -> None:
    """List the installed plugins, and say why any does not load."""
    rows = [
        {
            "kind": kind,
            "name": entry.name,
            "distribution": discovery.distribution(entry),
            "version": entry.dist.version if entry.dist else None,
            "error": _load_error(kind, entry.name),
        }
        for kind in get_args(discovery.Kind)
        for entry in discovery.installed(kind)
    ]
    if as_json:
        click.echo(json.dumps({"version": 1, "plugins": rows}, indent=2))
        return
    headings = ["KIND", "NAME", "DISTRIBUTION", "VERSION", "STATUS"]
    echo_table(headings, ([cell or "ok" for cell in row.values()] for row in rows))


def _load_error(kind: discovery.Kind, name: str) -> str | None:
    try:
        with redirect_stdout(sys.stderr):  # a plugin that prints must not spoil the JSON
            discovery.load(kind, name)
    except PluginError as error:
        return str(error)
    return None
