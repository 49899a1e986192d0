"""Builds a task's Compose project.

Harbor adds settings to the task's own Compose files. We write these to two temporary files:
defaults, which Compose reads before the task's files, and overrides, which it reads after them.
"""

import json
import os
from pathlib import Path
from typing import Any

import yaml
from harbor.constants import MAIN_SERVICE_NAME as MAIN
from harbor.environments.base import BaseEnvironment, SandboxBuildFailedError
from harbor.environments.definition import COMPOSE_FILE_NAME
from harbor.models.trial.paths import EnvironmentPaths

from sandline.plugin import read_config_file

KEEP_ALIVE = ("sh", "-c", "sleep infinity")
LOGS = {
    "AGENT_LOGS": EnvironmentPaths.agent_dir,
    "VERIFIER_LOGS": EnvironmentPaths.verifier_dir,
    "ARTIFACTS": EnvironmentPaths.artifacts_dir,
}
_OFFLINE_SERVICE = "sandline-offline"

_Document = dict[str, Any]


def options(
    task: BaseEnvironment, source: dict[str, Any], limits: dict[str, Any], scratch: Path
) -> dict[str, Any]:
    """Return the options for a `compose:` target.

    `source` and `limits` are the options that a single container would get. They apply to `main`.
    """
    own = [task.environment_dir / COMPOSE_FILE_NAME, *task.extra_docker_compose_paths]
    files = [path for path in own if path.exists()]
    main = {"command": KEEP_ALIVE, "cpus": limits.get("cpus"), "mem_limit": limits.get("memory")}
    main["image"] = "${PREBUILT_IMAGE_NAME}" if "image" in source else "${MAIN_IMAGE_NAME}"
    if "build" in source:
        main["build"] = {"context": "${CONTEXT_DIR}"}
    defaults = {"services": {MAIN: {key: value for key, value in main.items() if value}}}
    overrides = _overrides(task, b"".join(map(read_config_file, files)))
    if task._network_disabled:
        _cut_off(overrides["services"], [defaults, *map(_read, files)])
    (first := scratch / "defaults.json").write_text(json.dumps(defaults, ensure_ascii=False))
    (last := scratch / "overrides.json").write_text(json.dumps(overrides, ensure_ascii=False))
    return {
        "file": [first, *files, last],
        "project_directory": os.path.realpath(task.environment_dir),
        "service": MAIN,
        "env": task._startup_env() | _variables(task, source),
    }


def _variables(task: BaseEnvironment, source: dict[str, Any]) -> dict[str, str]:
    """Return the variables that Harbor defines for use in a task's Compose file."""
    variables = {
        "CONTEXT_DIR": os.path.realpath(task.environment_dir),
        "MAIN_IMAGE_NAME": "harbor-main",
        "PREBUILT_IMAGE_NAME": source.get("image"),
        "CPUS": task._effective_cpus,
        "MEMORY": task._effective_memory_mb and f"{task._effective_memory_mb}M",
    }
    # The engine may be on another machine, so each "host" directory is a volume of the project.
    variables |= {f"HOST_{name}_PATH": name.lower() for name in LOGS}
    variables |= {f"ENV_{name}_PATH": path for name, path in LOGS.items()}
    return {name: str(value) for name, value in variables.items() if value}


def _overrides(task: BaseEnvironment, text: bytes) -> _Document:
    shared = {n.lower(): path for n, path in LOGS.items() if f"HOST_{n}_PATH".encode() in text}
    main = {
        "environment": {n: value.replace("$", "$$") for n, value in task._startup_env().items()},
        "volumes": [*(f"{name}:{path}" for name, path in shared.items()), *task._host_mounts],
    }
    return {"services": {MAIN: main}, "volumes": {name: {} for name in shared}}


def _cut_off(overrides: _Document, documents: list[_Document]) -> None:
    """Take offline every service that does not choose its own network.

    As in Harbor, these services share one network namespace, and can reach each other on localhost.
    """
    services = [pair for each in documents for pair in (each.get("services") or {}).items()]
    exempt = {name for name, each in services if {"networks", "network_mode"} & set(each or {})}
    offline = {name for name, _ in services} - exempt
    mode = "none"
    if len(offline) > 1:  # an extra service owns the namespace, since `main` may start last
        images = [each["image"] for name, each in services if name == MAIN and "image" in each]
        holder = {"image": images[-1], "entrypoint": KEEP_ALIVE, "healthcheck": {"disable": True}}
        overrides[_OFFLINE_SERVICE] = holder | {"network_mode": "none"}
        mode = f"service:{_OFFLINE_SERVICE}"
    for name in offline:
        overrides.setdefault(name, {})["network_mode"] = mode


def _read(path: Path) -> _Document:
    try:  # this loader accepts any tag, such as !override
        document = yaml.load(read_config_file(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        reason = " ".join(str(error).split())
        raise SandboxBuildFailedError(f"{str(path)!r} is not valid YAML: {reason!r}") from None
    return document if isinstance(document, dict) else {}
