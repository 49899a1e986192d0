"""What `openai:NAME?option=value` accepts."""

from typing import Literal, Self

from pydantic import model_validator

from sandline.plugin import ModelOptions


class OpenAIOptions(ModelOptions):
    api: Literal["chat_completions", "responses"] | None = None
    """With None, Responses is used only for those of OpenAI's own models that need it."""
    reasoning_effort: str | None = None
    """Sent without validation, because servers accept different values."""
    logprobs: bool = False
    token_ids: bool = False
    """Ask vLLM or SGLang for the ids of the prompt's and the reply's tokens."""

    @model_validator(mode="after")
    def _suits_the_api(self) -> Self:
        if self.token_ids and self.api == "responses":
            raise ValueError("the Responses API has no token ids; use api=chat_completions")
        return self
