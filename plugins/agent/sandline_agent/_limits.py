"""The limits on a run, and their defaults."""

from typing import Self

from pydantic import Field, ValidationError

from sandline import InvalidRequest
from sandline.plugin import Value

MAX_STEPS = 100
COMMAND_TIMEOUT = 600
MAX_TOOL_OUTPUT = 30_000


class Limits(Value):
    max_steps: int = Field(default=MAX_STEPS, ge=1)
    timeout: float | None = Field(default=None, gt=0)
    max_cost: float | None = Field(default=None, gt=0)
    malformed_retries: int = Field(default=0, ge=0)
    command_timeout: float | None = Field(gt=0)
    max_tool_output: int = Field(ge=100)

    @classmethod
    def checked(cls, **limits: float | None) -> Self:
        try:
            return cls.model_validate(limits)
        except ValidationError as error:
            problem = error.errors()[0]
            raise InvalidRequest(f"{problem['loc'][0]}: {problem['msg']}") from None
