"""The settings that all the tasks of a batch share."""

from typing import Literal

from pydantic import Field

from sandline.plugin import Value
from sandline_agent._limits import Limits
from sandline_agent._prices import Prices

ModelErrors = Literal["score", "skip"]


class Settings(Value):
    model: str = Field(repr=False)
    responder: str | None = Field(repr=False)
    via: str | None = Field(repr=False)
    env: dict[str, str] = Field(repr=False)
    system: str | None
    prices: Prices | None
    limits: Limits
    session: bool = False
    images: bool = True
    attempts: int = 1
    model_errors: ModelErrors = "score"
