"""Resolves a task's sandbox configuration to a target, or to containers made from its files."""

import os
import re
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from inspect_ai.util import ComposeConfig, is_dockerfile
from pydantic import ConfigDict, Field

import sandline
from sandline import InvalidRequest, Sandbox
from sandline.plugin import Secrets, Target, Value
from sandline_inspect._containers import RESUME_SECONDS, Containers, is_engine


class SandlineConfig(Value):
    """A target and its `via`. If you need no `via`, you can pass the target as a plain string."""

    model_config = ConfigDict(extra="forbid")

    target: str = Field(repr=False)
    via: str | None = Field(default=None, repr=False)


def resolve(config: object) -> SandlineConfig | Containers:
    if isinstance(config, SandlineConfig):
        return config
    if isinstance(config, str) and not _names_a_file(config):
        if config.startswith("/"):
            raise InvalidRequest(
                f"{config!r} is a path, not a target; for a directory, write local:/dir; if you "
                "wrote local, Inspect took it for a file name, so write local: with its colon"
            )
        return SandlineConfig(target=config)
    target, via = os.getenv("SANDLINE_TARGET") or "docker:", os.getenv("SANDLINE_VIA") or None
    if not isinstance(config, str | ComposeConfig | None):
        raise InvalidRequest("the sandline sandbox takes a target, a Dockerfile or a Compose file")
    if isinstance(config, str) and not os.path.isfile(config):
        raise InvalidRequest(f"there is no file {config!r}; correct the task's sandbox")
    if is_engine(target):
        return Containers(
            target, via, Path(config).resolve() if isinstance(config, str) else config
        )
    if config is not None:
        raise InvalidRequest(
            "the task has its own Dockerfile or Compose file, which SANDLINE_TARGET would ignore; "
            "set that variable to just an engine, such as docker: or podman:"
        )
    return SandlineConfig(target=target, via=via)


def _names_a_file(config: str) -> bool:
    is_target = re.match(r"[A-Za-z][\w+.-]*[:?]", config)
    return not is_target and (is_dockerfile(config) or config.endswith((".yaml", ".yml", ".json")))


def holds_secret(config: SandlineConfig) -> bool:
    parsed = [Target.parse(text) for text in (config.target, config.via) if text is not None]
    return any(place.password or any(map(Secrets.is_secret_name, query)) for place, query in parsed)


def connect(
    config: SandlineConfig, directory: str | None = None
) -> AbstractAsyncContextManager[Sandbox]:
    return sandline.connect(
        config.target, via=config.via, directory=directory, prefer_resume=RESUME_SECONDS
    )
