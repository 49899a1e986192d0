"""The options of `daytona` targets."""

from typing import Any, Literal, Self

from pydantic import Field, SecretStr, model_validator

from sandline import InvalidRequest
from sandline.plugin import LauncherOptions, MemorySize, PathText, Variables

LABELS = {"created-by": "sandline"}

_NEED_AN_IMAGE = ("build_timeout", "rebuild", "cpus", "memory")


class DaytonaOptions(LauncherOptions):
    api: Literal["v2", "v0"] | None = None
    """Defaults to the newest API that the installed SDK supports."""
    api_key: SecretStr | None = None
    sandbox: Any = Field(default=None, exclude=True, repr=False)
    """An existing `AsyncSandbox` of either API version. The caller still owns it."""
    image: str | None = Field(default=None, pattern=r"^\S+$")
    snapshot: str | None = Field(default=None, min_length=1)
    build: PathText | None = None
    """A directory on this machine, to build the sandbox's image from."""
    dockerfile: PathText = "Dockerfile"
    """Relative to `build`."""
    build_timeout: float = Field(default=1800, gt=0, allow_inf_nan=False)
    """The seconds allowed for a pull or a build."""
    rebuild: bool = False
    """Pull or build even if Daytona has the image already."""
    cpus: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """A hard limit, in vCPUs."""
    memory: MemorySize | None = None
    """A hard limit on the sandbox's memory."""
    env: Variables = Field(default={}, exclude=True, repr=False)
    network: bool = True
    expiry: int = Field(default=600, ge=3, le=30 * 86400)
    """The seconds until Daytona deletes a sandbox that we created, if the client crashes."""
    create_timeout: float = Field(default=600, gt=0, allow_inf_nan=False)

    @property
    def source(self) -> str | None:
        """The image, build directory or snapshot for a new sandbox. None for an existing one."""
        return self.image or self.build or self.snapshot

    def memory_in(self, unit: Literal["MiB", "GiB"]) -> int | None:
        count, rest = divmod(self.memory or 0, 1 << (20 if unit == "MiB" else 30))
        if rest:
            raise InvalidRequest(
                f"this version of Daytona's API needs memory in a whole number of {unit}; round up "
                f"to memory={count + 1}{unit[0]}"
            )
        return count or None

    def _changed(self, *names: str) -> str:
        """Return those of `names` that differ from their defaults, joined for an error message."""
        fields = type(self).model_fields
        return " and ".join(name for name in names if getattr(self, name) != fields[name].default)

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        sources = (self.sandbox, self.image, self.build, self.snapshot)
        if sum(source is not None for source in sources) > 1:
            raise ValueError("give only one of image, build, snapshot and sandbox")
        if not self.build and self._changed("dockerfile"):
            raise ValueError("dockerfile needs build, the directory that it is in")
        if not self.source and (names := self._changed(*_NEED_AN_IMAGE, "env", "network")):
            raise ValueError(f"only a new sandbox takes {names}; write daytona:?image=NAME")
        if self.snapshot and (names := self._changed(*_NEED_AN_IMAGE)):
            raise ValueError(f"{names} cannot apply to a snapshot; use image or build")
        if self.cpus and self.cpus % 1:
            raise ValueError("Daytona limits a sandbox to a whole number of vCPUs; round cpus")
        return self
