"""What `anthropic:NAME?option=value` accepts."""

from typing import Literal

from pydantic import Field, PositiveInt

from sandline.plugin import ModelOptions


class AnthropicOptions(ModelOptions):
    max_output_tokens: int = Field(default=16384, gt=0)
    """The API requires a limit."""
    thinking: Literal["adaptive", "disabled"] | PositiveInt | None = None
    """A number sets the thinking budget, in tokens."""
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    cache: bool = False
    """Whether to cache the prompt. The first request then costs more, and later ones cost less."""
