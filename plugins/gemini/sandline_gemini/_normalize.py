"""Detects whether a reply came from generateContent or Interactions, and parses it."""

from sandline import AgentStep
from sandline.plugin import StepDraft
from sandline_gemini._content_reply import read_content
from sandline_gemini._interaction_reply import read_interaction
from sandline_gemini._json import from_sdk

_INTERACTION_FIELDS = {"event_type", "steps", "status", "errors"}


def normalize(body: object) -> AgentStep:
    draft = StepDraft()
    chunks = list(draft.objects(from_sdk(body if isinstance(body, list) else [body])))
    is_interaction = any(
        _INTERACTION_FIELDS & chunk.keys() and "candidates" not in chunk for chunk in chunks
    )
    (read_interaction if is_interaction else read_content)(chunks, draft)
    return draft.build()
