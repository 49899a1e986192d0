"""What `openai:NAME?option=value` accepts."""

from sandline.plugin import ModelOptions


class OpenAIOptions(ModelOptions):
    reasoning_effort: str | None = None
    """Passed on as it is, since servers know different words."""
