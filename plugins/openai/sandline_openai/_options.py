"""What `openai:NAME?option=value` accepts."""

from sandline.plugin import ModelOptions


class OpenAIOptions(ModelOptions):
    reasoning_effort: str | None = None
    """Sent without validation, because servers accept different values."""
