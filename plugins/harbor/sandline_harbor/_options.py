"""The options that users pass with `--environment-kwarg`."""

from typing import Annotated, Any

from harbor.environments.options import EnvironmentOptions
from pydantic import BeforeValidator, Field


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


class SandlineOptions(EnvironmentOptions):
    target: str = Field(description="Where trials run, such as docker: or podman:.")
    via: str | None = Field(default=None, description="A target to reach it through.")
    target_options: dict[str, Any] = Field(
        default_factory=dict, description="Options that add to those in the target's query."
    )
    image: Annotated[tuple[str, ...], BeforeValidator(_listed)] = Field(
        default=(), description="The task image, or images, that the target already is."
    )
    private_root: bool = Field(
        default=False, description="The target is a throwaway machine, so trials may write to /."
    )
    allow_offline: bool = Field(
        default=False, description="Run tasks that may use the internet on a target without it."
    )
