"""The options of `daytona` targets."""

from typing import Any, Literal, Self

from pydantic import Field, SecretStr, model_validator

from sandline.plugin import LauncherOptions

LABELS = {"created-by": "sandline"}


class DaytonaOptions(LauncherOptions):
    api: Literal["v2", "v0"] | None = None
    """By default the newest that the installed SDK speaks."""
    api_key: SecretStr | None = None
    sandbox: Any = Field(default=None, exclude=True, repr=False)
    """An `AsyncSandbox` of either generation, which stays the caller's."""
    image: str | None = Field(default=None, pattern=r"^\S+$")
    snapshot: str | None = Field(default=None, min_length=1)
    expiry: int = Field(default=600, ge=3, le=30 * 86400)
    """How long a sandbox that we created outlives a client that has crashed."""
    create_timeout: float = Field(default=600, gt=0, allow_inf_nan=False)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(source is not None for source in (self.sandbox, self.image, self.snapshot)) > 1:
            raise ValueError("give only one of image, snapshot and sandbox")
        return self
