"""The options of container targets."""

import re
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from sandline import InvalidRequest
from sandline.plugin import (
    CommandLine,
    ConnectRequest,
    LauncherOptions,
    MemorySize,
    Mount,
    PathText,
    Repeated,
    Variables,
)

_Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]

_FOR_ATTACHING = {*LauncherOptions.model_fields, "engine", "compose", "file", "project", "index"}


class EngineOptions(LauncherOptions):
    engine: CommandLine | None = None
    """The engine's command with its global flags, such as `sudo -n docker`."""
    cpus: float | None = Field(default=None, ge=0.01, allow_inf_nan=False)
    memory: MemorySize | None = None
    pids: int | None = Field(default=None, ge=1)
    mount: Repeated[Mount] = ()
    env: Variables = Field(default={}, repr=False)
    """A container's environment variables, or the variables that a Compose file may use."""
    rebuild: bool = False
    """Run the build even if its image is cached. The engine still reuses unchanged layers."""
    build_scope: str | None = None
    """Sandboxes in one process with the same scope read a context once, and share its image."""
    build_timeout: _Seconds = 1800
    start_timeout: _Seconds = 300


class ContainerOptions(EngineOptions):
    image: str | None = Field(default=None, pattern=r"^\w[\w.:/@+-]*$")
    build: PathText | None = None
    """A build context on the client's machine."""
    dockerfile: PathText | None = None
    build_arg: Variables = Field(default={}, repr=False)
    network: bool = False
    entrypoint: bool = False
    """Run the image's ENTRYPOINT and CMD, as a service beside the sandbox's commands."""
    command: CommandLine | None = None
    """Run this in place of the image's CMD."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.image and self.build:
            raise ValueError("give only one of image and build")
        repository = re.split("[:@]", (self.image or "").rpartition("/")[2])[0]
        if repository != repository.lower():
            raise ValueError("write the image's name in lowercase")
        if not self.build and (self.dockerfile or self.build_arg or self.rebuild):
            raise ValueError("dockerfile, build_arg and rebuild need build=DIR")
        return self


class ComposeOptions(EngineOptions):
    compose: CommandLine | None = None
    """The Compose command; by default `docker compose`, or else `docker-compose`."""
    file: Repeated[PathText] = ()
    project: str | None = None
    index: int | None = Field(default=None, ge=1)
    """Which replica of the service to attach to; by default the first that is running."""
    service: str | None = None
    """The service that commands run in; by default the only service, or else `main`."""
    project_directory: PathText | None = None
    """Where the files' relative paths start; by default the first file's directory."""
    writable_mounts: bool = True
    """Whether the files may give a service write access to the host's files."""


def refuse_making_options(request: ConnectRequest[Any]) -> None:
    """When attaching, reject the options that describe a new container instead of ignoring them."""
    if unfit := request.options.model_fields_set - _FOR_ATTACHING:
        scheme = request.target.scheme
        example = "file=compose.yaml" if scheme == "compose" else "image=NAME"
        raise InvalidRequest(
            f"the option {min(unfit)!r} is for a new sandbox, and {scheme}://NAME attaches to one "
            f"that exists; leave it out, or write {scheme}:?{example}"
        )
