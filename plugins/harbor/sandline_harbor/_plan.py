"""Chooses a trial's sandbox: either the target as it is, or one made from the task's definition.

A sandbox made from the task should behave as Harbor's own Docker environment does.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harbor.environments.base import BaseEnvironment, SandboxBuildFailedError
from harbor.environments.definition import (
    COMPOSE_FILE_NAME,
    DOCKERFILE_NAME,
    should_use_prebuilt_docker_image,
)
from harbor.models.trial.config import ResourceMode

from sandline.plugin import LauncherOptions, Target
from sandline_harbor import _compose, _fitness
from sandline_harbor._options import SandlineOptions

_MAKERS = ("docker", "podman", "daytona")
_SOURCES = {"image", "build", "snapshot", "sandbox"}
_TASKS_OWN = {"command", "dockerfile", "entrypoint", "env", "file", "network", "service"}
# Harbor applies the task's own build timeout, by cancelling `start`.
_A_WEEK = 7 * 86400
_RESUME_SECONDS = 300


@dataclass(frozen=True)
class Plan:
    target: str
    options: dict[str, Any]
    directory: str | None
    """Where commands start, if not in the sandbox's own directory."""
    is_made: bool = False
    """Whether the sandbox is made from the task's definition."""
    variables: dict[str, str] = field(default_factory=dict)
    """The environment variables that every command in the sandbox already inherits."""

    @property
    def resume(self) -> float:
        """How long calls wait for a broken connection, to the sandbox or to its `via`."""
        with suppress(ValueError):  # connecting to the target explains a bad value
            return LauncherOptions(resume=self.options.get("resume", _RESUME_SECONDS)).resume
        return 0


def choose(
    task: BaseEnvironment, options: SandlineOptions, force_build: bool, scratch: Path
) -> Plan:
    """Plan the trial's sandbox. Any generated Compose files are written to `scratch`."""
    place, query = Target.parse(options.target)
    given = query | options.target_options
    if place.scheme not in _MAKERS or place.host or given.keys() & _SOURCES:
        _fitness.check_task(task, options, force_build)
        return Plan(options.target, options.target_options, _fitness.working_directory(task))
    if decided := given.keys() & _TASKS_OWN:
        raise SandboxBuildFailedError(
            f"the task decides the option {min(decided)!r}; leave it out of the target"
        )
    source = _source(task, force_build)
    limits = _limits(task)
    common: dict[str, Any] = {"build_timeout": _A_WEEK}
    if force_build and (source.keys() != {"image"} or task._uses_compose):
        common["rebuild"] = True
    variables = task._startup_env()
    single = source | limits | common | {"env": variables, "network": task._network_is_public}
    if place.scheme == "daytona":
        _fitness.require_one_container(task)
        return Plan(options.target, single | given, _fitness.working_directory(task), is_made=True)

    directory = task.task_env_config.workdir
    patience = {"start_timeout": max(300, task.task_env_config.build_timeout_sec)}
    if task._uses_compose or task._host_mounts:
        project = _compose.options(task, source, limits, scratch)
        engine = {"engine": "podman"} if place.scheme == "podman" else {}
        merged = project | common | patience | engine | given
        return Plan(f"compose:{place.path or ''}", merged, directory, True, variables)
    single |= patience | {"entrypoint": True, "command": _compose.KEEP_ALIVE} | given
    single.pop("compose", None)  # names a program that this task does not need
    return Plan(options.target.partition("?")[0], single, directory, True, variables)


def _source(task: BaseEnvironment, force_build: bool) -> dict[str, Any]:
    """Return the main container's `image` or `build` option, or nothing if Compose supplies it."""
    image, directory = task.task_env_config.docker_image, task.environment_dir
    if should_use_prebuilt_docker_image(directory, docker_image=image, force_build=force_build):
        return {"image": image}
    if (directory / DOCKERFILE_NAME).exists():
        return {"build": os.path.realpath(directory)}
    if not task._uses_compose:
        raise SandboxBuildFailedError(
            f"the task defines no environment; set docker_image, or put a {DOCKERFILE_NAME} or a "
            f"{COMPOSE_FILE_NAME} in {str(directory)!r}"
        )
    return {}


def _limits(task: BaseEnvironment) -> dict[str, Any]:
    cpus = task._resource_limit_value("cpu", auto_mode=ResourceMode.LIMIT)
    megabytes = task._resource_limit_value("memory", auto_mode=ResourceMode.LIMIT)
    limits = {"cpus": cpus, "memory": megabytes and f"{megabytes}M"}
    return {name: value for name, value in limits.items() if value}
