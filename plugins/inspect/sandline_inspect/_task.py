"""Finds the task's own sandbox configuration.

`--sandbox` can silently drop or replace that configuration, and Inspect does not tell a provider
which task it is setting up. So we look for the task in our caller's stack frame.
"""

import inspect
import logging
import os
from typing import Any

from inspect_ai import Task

from sandline import InvalidRequest

logger = logging.getLogger("sandline.inspect")

_DOCKER_FILES = [
    *("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"),
    "Dockerfile",
]
_ADVICE = (
    "to use it, pass --sandbox sandline without a target, and name the engine in SANDLINE_TARGET"
)


def config_files() -> list[str]:
    """Return the names of the files that Inspect should look for beside the task.

    Inspect prefers a file on this list to the one that the task names. So if a `docker` task names
    a file, we list only that file.
    """
    task, _ = _find()
    if not task or not task.sandbox or task.sandbox.type != "docker" or not task.sandbox.config:
        return _DOCKER_FILES
    return [task.sandbox.config] if isinstance(task.sandbox.config, str) else []


def require_no_containers(warned: set[str]) -> None:
    """Check that the task needs no containers of its own, which an explicit target cannot create.

    Refuse a `docker` task that has a Dockerfile or a Compose file. If such a file merely lies
    beside another task, warn once for that directory.
    """
    task, directory = _find()
    own = task and task.sandbox
    if own and own.type == "sandline":
        return
    found = [name for name in _DOCKER_FILES if os.path.isfile(os.path.join(directory, name))]
    if own and own.type == "docker" and (own.config or found):
        name = own.config or found[0]
        shown = repr(name) if isinstance(name, str) else "Compose configuration"
        raise InvalidRequest(f"this target would ignore the task's {shown}; {_ADVICE}")
    if found and directory not in warned:
        warned.add(directory)
        logger.warning("this target ignores %r; %s", os.path.join(directory, found[0]), _ADVICE)


def _find() -> tuple[Task | None, str]:
    """Return the task and its directory. If not found, return None and the working directory."""
    frame = inspect.currentframe()
    while frame and frame.f_globals["__name__"].startswith("sandline_inspect"):
        frame = frame.f_back
    names: dict[str, Any] = frame.f_locals if frame else {}
    task = names.get("task")
    return task if isinstance(task, Task) else None, names.get("run_dir") or os.getcwd()
