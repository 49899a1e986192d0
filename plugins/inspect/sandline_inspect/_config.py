"""What a task says about its sandbox."""

from contextlib import AbstractAsyncContextManager

from pydantic import ConfigDict, Field

import sandline
from sandline import InvalidRequest, Sandbox
from sandline.plugin import Secrets, Target, Value


class SandlineConfig(Value):
    """For a target that is reached through another. Otherwise the target's string is enough."""

    model_config = ConfigDict(extra="forbid")

    target: str = Field(repr=False)
    via: str | None = Field(default=None, repr=False)


def resolve(config: object) -> SandlineConfig:
    if isinstance(config, SandlineConfig):
        return config
    if not isinstance(config, str):  # no default, since `local` would isolate nothing
        raise InvalidRequest(
            "the sandline sandbox needs a target, as in sandbox=('sandline', 'namespace:') or "
            "--sandbox sandline:ssh://me@host"
        )
    if config.startswith("/"):
        raise InvalidRequest(
            f"{config!r} is a path, not a target; write local:/dir for a directory, and local: "
            "with its colon if Inspect took the bare word for a file beside the task"
        )
    return SandlineConfig(target=config)


def holds_secret(config: SandlineConfig) -> bool:
    parsed = [Target.parse(text) for text in (config.target, config.via) if text is not None]
    return any(place.password or any(map(Secrets.is_secret_name, query)) for place, query in parsed)


def connect(
    config: SandlineConfig, directory: str | None = None
) -> AbstractAsyncContextManager[Sandbox]:
    return sandline.connect(config.target, via=config.via, directory=directory)
