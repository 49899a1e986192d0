"""The options of container targets. Their commands and paths are the host's."""

import os
import shlex
from typing import Annotated

from pydantic import BeforeValidator, Field

from sandline.plugin import LauncherOptions


def _words(value: object) -> object:
    return shlex.split(value) if isinstance(value, str) else value


def _paths(value: object) -> object:
    values = value if isinstance(value, list | tuple) else [value]
    return [os.fspath(item) if isinstance(item, os.PathLike) else item for item in values]


_Command = Annotated[tuple[str, ...], Field(min_length=1), BeforeValidator(_words)]


class ContainerOptions(LauncherOptions):
    engine: _Command | None = None
    """The engine's command with its global flags, such as `sudo -n docker`."""


class ComposeOptions(ContainerOptions):
    compose: _Command | None = None
    """By default the engine's `compose` subcommand, and failing that, `docker-compose`."""
    file: Annotated[tuple[str, ...], BeforeValidator(_paths)] = ()
    project: str | None = None
    index: int | None = Field(default=None, ge=1)
    """Which replica of the service; by default the first that runs."""
