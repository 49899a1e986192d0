"""What `gemini:NAME?option=value` accepts."""

from typing import Literal, Self

from pydantic import model_validator

from sandline.plugin import ModelOptions


class GeminiOptions(ModelOptions):
    api: Literal["generate_content", "interactions"] = "generate_content"
    api_version: str | None = None
    vertex: bool | None = None
    """Whether to use Vertex. With None, GOOGLE_GENAI_USE_VERTEXAI decides."""
    project: str | None = None
    location: str | None = None
    thinking_level: Literal["minimal", "low", "medium", "high"] | None = None
    include_thoughts: bool = False
    logprobs: bool = False

    @model_validator(mode="after")
    def _suits_the_api(self) -> Self:
        if self.logprobs and self.api == "interactions":
            raise ValueError("the Interactions API has no logprobs; use api=generate_content")
        return self
